#include <braid/parallel/pipeline/action.h>

#include <array>

#include <fmt/core.h>

namespace braid {

std::string to_string(const Action& action) {
  constexpr std::array names{"F",     "B",        "I",      "W",       "L",      "sendF",  "receiveF",
                             "sendB", "receiveB", "gather", "release", "reduce", "collect"};
  std::string text = names.at(static_cast<size_t>(action.kind));
  if (action.chunk >= 0) text += fmt::format("{}.{}", action.chunk, action.micro_batch);
  if (const int index = std::max(action.module, action.unit); index >= 0) text += fmt::format("[{}]", index);
  if (action.peer >= 0) text += fmt::format("@{}", action.peer);
  return text;
}

std::string to_string(const Program& program) {
  std::string text;
  for (const Action& action : program) text += (text.empty() ? "" : " ") + to_string(action);
  return text;
}

}  // namespace braid
