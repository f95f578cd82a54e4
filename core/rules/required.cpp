#include "rules/required.hpp"

#include "rules/excuses.hpp"
#include "rules/judge.hpp"
#include "support/text.hpp"

namespace lens::core {
namespace {

constexpr std::size_t max_named_globs = 5;

// The glob with each word that no name has replaced by the nearest one that a name has.
std::string respelt(const std::string& pattern, const Checkpoint& checkpoint) {
  std::set<std::string> distinct;
  const auto add_words = [&](const Tensor& tensor) {
    for (std::string& word : split(tensor.name, '.')) distinct.insert(std::move(word));
  };
  std::ranges::for_each(checkpoint.tensors, add_words);
  std::ranges::for_each(checkpoint.derived, add_words);
  const std::vector<std::string> known(distinct.begin(), distinct.end());
  std::vector<std::string> words = split(pattern, '.');
  for (std::string& word : words) {
    if (word.size() > 3 && !contains(word, '*')) word = nearest(word, known).value_or(word);
  }
  return joined(words, ".");
}

// A glob like this one that does match.
std::optional<std::string> near_glob(const std::string& pattern, const Checkpoint& checkpoint) {
  const auto widened_stars = [](const std::string& glob) {
    std::vector<std::string> words = split(glob, '.');
    std::ranges::replace(words, "*", "**");
    return joined(words, ".");
  };
  for (const std::string& glob : {pattern, respelt(pattern, checkpoint)}) {
    for (const std::string& near : {glob, widened_stars(glob), "**." + glob, glob + ".**", "**." + glob + ".**"}) {
      if (matches_a_tensor(Glob(near), checkpoint)) return near;
    }
  }
  return std::nullopt;
}

// Names may have been lost with a part of a file.
bool reports_a_loss(const Config& config, const Checkpoint& checkpoint) {
  return std::ranges::any_of(checkpoint.findings, [&](const Finding& finding) {
    const Rule* rule = config.find_rule(finding.rule);
    return rule != nullptr && rule->enabled && rule->severity == Severity::error &&
           (rule->means_loss || checkpoint.tensors.empty()) &&
           !is_ignored(config, finding, finding.tensors.empty() ? nullptr : &finding.tensors.front());
  });
}

}  // namespace

void report_required(const Config& config, std::span<const std::string> other_names, Checkpoint& checkpoint) {
  if (config.required.empty() || !checkpoint.failures.empty() || reports_a_loss(config, checkpoint)) return;
  Finding missing{.rule = rule_id::missing_tensor, .message = "", .file = checkpoint.target, .key = "require"};
  std::vector<std::string> places;
  for (const Requirement& required : config.required) {
    const std::string& pattern = required.glob.pattern();
    const auto fits = [&](const std::string& name) { return required.glob.matches(name); };
    const auto reports_it = [&](const Finding& finding) {
      return finding.rule == missing.rule && std::ranges::any_of(finding.tensors, [&](const std::string& name) {
               return fits(name) && !is_ignored(config, finding, &name);
             });
    };
    if (matches_a_tensor(required.glob, checkpoint) || std::ranges::any_of(other_names, fits) ||
        std::ranges::any_of(checkpoint.findings, reports_it)) {
      continue;
    }
    // So that the message is only about those that are reported.
    if (is_ignored(config, missing, &pattern)) {
      checkpoint.findings.push_back(missing);
      checkpoint.findings.back().tensors = {pattern};
      continue;
    }
    missing.tensors.push_back(pattern);
    places.push_back(fmt::format("'{}' ({}:{})", pattern, required.origin.file, required.origin.line));
    if (places.size() > max_named_globs) continue;
    if (const auto near = near_glob(pattern, checkpoint))
      missing.advice += fmt::format("For '{}', did you mean '{}'? ", pattern, *near);
  }
  if (places.empty()) return;
  missing.message = fmt::format("no tensor matches {}, which the config requires", listed(places, max_named_globs));
  missing.advice += "Save the model with these tensors, or correct `require`. `lens tree` shows the names.";
  checkpoint.findings.push_back(std::move(missing));
}

}  // namespace lens::core
