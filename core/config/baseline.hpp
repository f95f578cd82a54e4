// Findings that a team has accepted, so that only new or worse ones fail a run.
#pragma once

#include <map>

#include "model/finding.hpp"

namespace lens::core {

inline constexpr int baseline_schema = 1;

// Folders are left out, since each checkpoint of a run has its own.
std::string name_of_file(const std::string& file);
// What a baseline knows a finding by: one of its tensors, or with null its file.
std::string subject_of(const std::string& file, const std::string* tensor);

class Baseline {
 public:
  Baseline() = default;
  // A file that --save-baseline wrote, or any JSON report.
  explicit Baseline(const std::string& path);

  // One of a finding's tensors, or with null a finding that has none.
  [[nodiscard]] bool accepts(const Finding& finding, const std::string* tensor) const;

  // Whether it also has the findings that its own ones explained. Those of release 0.1.0 do not.
  [[nodiscard]] bool lists_consequences() const { return lists_consequences_; }

  // What was recorded of one tensor or file.
  struct Entry {
    Severity severity;
    std::string key;
    Sizes sizes;                         // empty if the finding had neither a key nor a size
    std::optional<std::string> message;  // then all that is known, if it speaks of this tensor
  };
  using Entries = std::multimap<std::pair<std::string, std::string>, Entry>;

 private:
  Entries by_rule_and_subject_;
  bool lists_consequences_ = false;
};

}  // namespace lens::core
