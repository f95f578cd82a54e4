#pragma once

#include "model/report.hpp"
#include "report/screen.hpp"

namespace lens::core {

struct Detail {
  bool tensors = false;  // the table of every tensor
  bool verbose = false;  // nothing is folded
};

// The verdict and the findings first; then coverage, buckets and global statistics.
void write_terminal(const Report& report, const Detail& detail, Screen& screen);

// How much of a long list is shown.
struct Folding {
  std::size_t findings_per_rule = SIZE_MAX - 1;
  std::size_t names_per_list = SIZE_MAX - 1;
};

void write_findings(const std::vector<Finding>& findings, const Folding& folding, Screen& screen);

}  // namespace lens::core
