#include <braid/core/placement.h>

namespace braid {

std::vector<Box> boxes_of_run(const Box& box, Range run) {
  const int64_t width = box.columns.size();
  std::vector<Box> boxes;
  while (!run.empty()) {
    const int64_t row = box.rows.begin + run.begin / width;
    const int64_t column = run.begin % width;
    if (column == 0 && run.size() >= width) {
      boxes.push_back({{row, row + run.size() / width}, box.columns});
    } else {
      const Range columns{column, std::min(width, column + run.size())};
      boxes.push_back({{row, row + 1}, columns.shifted(box.columns.begin)});
    }
    run.begin += boxes.back().count();
  }
  return boxes;
}

}  // namespace braid
