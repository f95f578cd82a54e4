#pragma once

#include "model/report.hpp"
#include "report/screen.hpp"

namespace lens::core {

struct Detail {
  bool tensors = false;  // the table of every tensor
  bool verbose = false;  // nothing is folded
  bool quiet = false;    // only verdicts and findings
};

// The verdict and the findings first; then coverage, buckets and global statistics.
void write_terminal(const Report& report, const Detail& detail, Screen& screen);

Span status_word(Status status);
// "no findings in 39 tensors, proven by checksums"
std::string outcome_of(const Report& report, const Checkpoint& checkpoint);
// For too many checkpoints to show each: the findings of the first few, a table of all that have any, and the verdict.
void write_store(const Report& report, Screen& screen);
bool is_summed_up(const Report& report, const Detail& detail);

// How much of a long list is shown.
struct Folding {
  std::size_t findings_per_rule = SIZE_MAX - 1;
  std::size_t names_per_list = SIZE_MAX - 1;
};

void write_findings(const std::vector<Finding>& findings, const Folding& folding, Screen& screen);

}  // namespace lens::core
