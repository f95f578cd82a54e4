#include "rules/excuses.hpp"

namespace lens::core {
namespace {

// Removes the tensors that `is_excused` picks, and the findings that this leaves without any. Returns how many of
// those.
template <class Predicate>
std::size_t excuse(std::vector<Finding>& findings, Predicate is_excused) {
  std::vector<Finding> kept;
  for (Finding& finding : findings) {
    if (finding.tensors.empty() && is_excused(finding, nullptr)) continue;
    if (!finding.tensors.empty()) {
      if (is_excused(finding, &finding.tensors.front())) finding.element = unknown;
      std::erase_if(finding.tensors, [&](const std::string& name) { return is_excused(finding, &name); });
      std::erase_if(finding.regions, [&](const Region& region) { return !contains(finding.tensors, region.name); });
      if (finding.tensors.empty()) continue;
    }
    kept.push_back(std::move(finding));
  }
  const std::size_t removed = findings.size() - kept.size();
  findings = std::move(kept);
  return removed;
}

// The most severe finding that this one may hide on a tensor. What is ignored never hides an error.
std::optional<Severity> reach_of(const Config& config, const Finding& finding, const std::string& tensor) {
  if (config.baseline.lists_consequences() && config.baseline.accepts(finding, &tensor)) return std::nullopt;
  return std::min(finding.severity, is_ignored(config, finding, &tensor) ? Severity::warning : Severity::error);
}

Finding share_of_tensor(const Finding& finding, const std::string& tensor) {
  Finding share{.rule = finding.rule,
                .message = finding.message,
                .tensors = {tensor},
                .severity = finding.severity,
                .key = finding.key,
                .size = finding.size};
  if (finding.sizes_by_tensor.contains(tensor)) share.sizes_by_tensor[tensor] = finding.sizes_of(&tensor);
  return share;
}

// Between a quantized weight and each of its parts, both ways. A fault in one shows in the other.
std::multimap<std::string_view, std::string_view> weights_and_parts(const Checkpoint& checkpoint) {
  std::multimap<std::string_view, std::string_view> links;
  for (const Tensor& part : checkpoint.tensors) {
    if (checkpoint.findings.empty() || part.part_of == no_tensor) continue;
    links.emplace(part.name, checkpoint.at(part.part_of).name);
    links.emplace(checkpoint.at(part.part_of).name, part.name);
  }
  return links;
}

}  // namespace

bool is_ignored(const Config& config, const Finding& finding, const std::string* tensor) {
  return config.baseline.accepts(finding, tensor) || std::ranges::any_of(config.ignore, [&](const Ignore& ignore) {
           return contains(ignore.rules, finding.rule, &Text::value) &&
                  (ignore.names.empty() || (tensor != nullptr && any_matches(ignore.names, *tensor)));
         });
}

std::size_t drop_ignored(const Config& config, std::vector<Finding>& findings) {
  return excuse(findings,
                [&](const Finding& finding, const std::string* tensor) { return is_ignored(config, finding, tensor); });
}

void drop_consequences(const Config& config, Checkpoint& checkpoint, const std::vector<Finding>& known) {
  std::vector<Finding>& findings = checkpoint.findings;
  const std::multimap<std::string_view, std::string_view> links = weights_and_parts(checkpoint);
  const auto with_linked = [&](const std::string& tensor) {
    std::vector<std::string> names{tensor};
    for (auto [link, end] = links.equal_range(tensor); link != end; ++link) names.emplace_back(link->second);
    return names;
  };
  std::map<std::pair<std::string, std::string>, std::optional<Severity>> reaches;
  const auto note = [&](const Finding& finding) {
    for (const std::string& tensor : finding.tensors) {
      for (const std::string& name : with_linked(tensor)) {
        std::optional<Severity>& reach = reaches[{finding.rule, name}];
        reach = std::max(reach, reach_of(config, finding, tensor));
      }
    }
  };
  std::ranges::for_each(findings, note);
  std::ranges::for_each(known, note);
  const auto is_explained = [&](const Finding& finding, const std::string* tensor) {
    const Rule* rule = config.find_rule(finding.rule);
    return rule != nullptr && tensor != nullptr && std::ranges::any_of(rule->unless, [&](const Text& id) {
             const auto cause = reaches.find({id.value, *tensor});
             return cause != reaches.end() && cause->second >= finding.severity;
           });
  };
  std::map<std::string, std::vector<Finding>> hidden_by_tensor;
  for (const Finding& finding : findings) {
    for (const std::string& tensor : finding.tensors) {
      if (is_explained(finding, &tensor)) hidden_by_tensor[tensor].push_back(share_of_tensor(finding, tensor));
    }
  }
  excuse(findings, is_explained);
  for (const Severity severity : {Severity::error, Severity::warning, Severity::info}) {
    for (Finding& finding : findings) {
      if (finding.severity != severity || hidden_by_tensor.empty()) continue;
      for (const std::string& tensor : finding.tensors) {
        if (is_ignored(config, finding, &tensor)) continue;
        for (const std::string& name : with_linked(tensor)) {
          if (auto hidden = hidden_by_tensor.extract(name))
            std::ranges::move(hidden.mapped(), std::back_inserter(finding.consequences));
        }
      }
    }
  }
}

}  // namespace lens::core
