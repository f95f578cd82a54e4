// A published file holds masks and the heads of other tasks, which the class that was merged did not load.
#pragma once

#include <lens/text.hpp>

#include "entry.hpp"
#include "lib/json_walk/json.hpp"

namespace lens::diff {

class Unloaded {
 public:
  Unloaded(const json_walk::Json& base_config, const json_walk::Json& merged_config,
           const std::vector<Entry>& entries) {
    const std::string base = class_in(base_config), merged = class_in(merged_config);
    is_other_class_ = !base.empty() && !merged.empty() && base != merged;
    predicts_tokens_ = merged.ends_with("lm") || merged.ends_with("lmheadmodel") || merged.ends_with("generation");
    for (const Entry& entry : entries) {
      if (entry.base && entry.other) roots_.insert(root_of(entry));
    }
  }

  // Of a tensor that only the base has.
  [[nodiscard]] bool has(const Entry& entry) const {
    const auto names = [&](std::string_view part) { return entry.name().find(part) != std::string::npos; };
    if (roots_.empty()) return false;
    if (entry.may_be_infinite || (entry.bucket == bucket::buffer && !names("running_"))) return true;
    if (!is_other_class_ || entry.layer != unknown) return false;
    if (names("pooler.") || names("seq_relationship.")) return true;
    const bool is_outside_the_body =
        roots_.size() == 1 && !roots_.contains(root_of(entry)) && entry.bucket != bucket::embedding;
    return !predicts_tokens_ && (entry.component == component::head || is_outside_the_body);
  }

 private:
  static std::string class_in(const json_walk::Json& config) {
    const auto classes = config["architectures"].items();
    return classes.empty() ? "" : lowered(classes.front().text());
  }
  static std::string root_of(const Entry& entry) { return entry.name().substr(0, entry.name().find('.')); }

  bool is_other_class_;
  bool predicts_tokens_;
  std::set<std::string> roots_;  // the first segments of the names that both have
};

}  // namespace lens::diff
