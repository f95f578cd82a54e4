// Values whose bytes are out of step. After a byte is lost or added, they are wild as they stand, and ordinary weights
// when they are read a byte or two further on.
#pragma once

#include <lens/sdk/analyzer.hpp>
#include <map>

namespace lens::ranges {

// Of one tensor, from its first such value to its last.
struct Shift {
  std::uint64_t begin = 0;
  std::uint64_t end = 0;
  std::uint64_t bytes = 0;  // by how many the true values start further on

  [[nodiscard]] bool is_found() const { return end > 0; }
  void update(const Block& block);
  void merge(const Shift& next);
};

// One finding for each file, which lists every tensor that the shift has garbled.
void report_shifts(Checkpoint& checkpoint, const std::map<std::uint64_t, Shift>& shifts);

}  // namespace lens::ranges
