// Findings that a team has accepted, so that only new ones fail a run.
#pragma once

#include <map>

#include "catalog/finding.hpp"

namespace lens::core {

class Output;
struct Report;

class Baseline {
 public:
  Baseline() = default;
  // A file that --save-baseline wrote, or any JSON report.
  explicit Baseline(const std::string& path);

  // One of a finding's tensors, or with null a finding that has none. What has become more severe is new.
  [[nodiscard]] bool accepts(const Finding& finding, const std::string* tensor) const;

 private:
  std::map<std::pair<std::string, std::string>, Severity> severity_by_rule_and_subject_;
};

void write_baseline(const Report& report, Output& out);

}  // namespace lens::core
