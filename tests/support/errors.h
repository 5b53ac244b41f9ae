#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

#include <gtest/gtest.h>

#include <braid/core/error.h>

namespace braid::test {

inline testing::AssertionResult contains(std::string_view text, std::initializer_list<std::string_view> parts) {
  for (const std::string_view part : parts) {
    if (text.find(part) == std::string_view::npos) {
      return testing::AssertionFailure() << "no \"" << part << "\" in:\n" << text;
    }
  }
  return testing::AssertionSuccess();
}

/// Holds if `action` throws an `E` whose message has all these parts.
template <class E, class Action>
testing::AssertionResult throws(const Action& action, std::initializer_list<std::string_view> parts) {
  try {
    action();
  } catch (const E& error) {
    return contains(error.what(), parts);
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

}  // namespace braid::test
