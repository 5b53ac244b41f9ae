#include "tools/launch/tee.h"

#include <algorithm>
#include <array>

#include <unistd.h>

#include "comm/descriptor.h"

namespace braid {
namespace {

constexpr size_t longest_line = 1 << 20;

// The file has the line too, so errors are ignored.
void finish_line(Tee::Source& source) {
  const std::string line = source.prefix + std::exchange(source.unfinished, "");
  for (std::string_view rest = line; !rest.empty();) {
    const ssize_t count = write(source.destination, rest.data(), rest.size());
    if (count <= 0) return;
    rest.remove_prefix(count);
  }
}

// One piece at a time, so that a rank that writes much hides no other. False at the end of the file.
bool copy_piece(Tee::Source& source) {
  std::array<char, 65536> piece;
  source.file.clear();
  source.file.read(piece.data(), piece.size());
  for (const char letter : std::span(piece.data(), source.file.gcount())) {
    source.unfinished += letter;
    // A progress bar ends its lines with a carriage return.
    if (letter == '\n' || letter == '\r' || source.unfinished.size() == longest_line) finish_line(source);
  }
  return source.file.gcount() > 0;
}

void follow_sources(const std::stop_token& stop, std::vector<Tee::Source> sources) {
  for (bool last = false; !last;) {
    last = stop.stop_requested();
    while (std::ranges::count_if(sources, copy_piece) > 0) continue;
    if (!last) std::this_thread::sleep_for(Seconds(0.05));
  }
  for (Tee::Source& source : sources) {
    if (source.unfinished.empty()) continue;
    source.unfinished += '\n';
    finish_line(source);
  }
}

}  // namespace

Tee::Tee(std::vector<Source> sources) : thread_(follow_sources, std::move(sources)) {}

}  // namespace braid
