// What is found in one adapter. Faults of one cause become one finding.
#pragma once

#include <fmt/core.h>

#include <lens/sdk/analyzer.hpp>
#include <lens/text.hpp>

namespace lens::adapter {

struct Cause {
  const char* rule;
  const char* key;
  const char* consequence;
  const char* advice;
};

class Report {
 public:
  Report(Checkpoint& checkpoint, const Document& document) : checkpoint_(checkpoint), document_(document) {}

  // For a fault of this tensor.
  void add(const Cause& cause, const Member& tensor, std::string fault) {
    if (tensor.is_selected()) finding_for(cause, std::move(fault)).tensors.emplace_back(tensor.name());
  }

  // For a fault of no stored tensor, which --include and --exclude treat like `sibling`.
  void add_beside(const Cause& cause, const Member& sibling, std::string fault) {
    if (sibling.is_selected()) finding_for(cause, std::move(fault));
  }

  [[nodiscard]] bool has(const Cause& cause) const {
    return std::ranges::find(causes_, std::string_view(cause.key), &Cause::key) != causes_.end();
  }

  void checked(std::string_view what) { checkpoint_.add_coverage(document_, true, what); }
  void not_checked(std::string_view what) { checkpoint_.add_coverage(document_, false, what); }

  void publish() {
    for (std::size_t i = 0; i < findings_.size(); ++i) {
      Finding& finding = findings_[i];
      const auto others = static_cast<std::uint64_t>(finding.size) - 1;
      if (others > 0) finding.message += fmt::format(" (and {} more)", with_commas(others));
      finding.message += fmt::format(". {}", causes_[i].consequence);
      checkpoint_.add(finding);
    }
  }

 private:
  Finding& finding_for(const Cause& cause, std::string fault) {
    const std::size_t at = std::ranges::find(causes_, std::string_view(cause.key), &Cause::key) - causes_.begin();
    if (at == causes_.size()) {
      causes_.push_back(cause);
      findings_.push_back({.rule = cause.rule,
                           .message = std::move(fault),
                           .advice = cause.advice,
                           .file = std::string(document_.file),
                           .key = fmt::format("adapter-{}", cause.key)});
    }
    ++findings_[at].size;
    return findings_[at];
  }

  Checkpoint& checkpoint_;
  Document document_;
  std::vector<Cause> causes_;
  std::vector<Finding> findings_;
};

}  // namespace lens::adapter
