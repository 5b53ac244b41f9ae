#pragma once

#include <functional>

namespace braid::test {

/// Polls until `condition` holds, or half of a test's deadline has passed.
bool eventually(const std::function<bool()>& condition);

}  // namespace braid::test
