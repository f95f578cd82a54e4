#pragma once

#include "report/report.hpp"
#include "report/screen.hpp"

namespace lens::core {

struct Detail {
  bool tensors = false;  // the table of every tensor
  bool verbose = false;  // nothing is folded
};

// The verdict and the findings first; then coverage, buckets and global statistics.
void write_terminal(const Report& report, const Detail& detail, Screen& screen);

// For reports with a body of their own.
void write_findings(const std::vector<Finding>& findings, bool verbose, Screen& screen);

}  // namespace lens::core
