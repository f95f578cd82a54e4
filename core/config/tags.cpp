#include <lens/vocabulary/tags.hpp>

#include "config/rules.hpp"
#include "support/text.hpp"

namespace lens::core {

std::vector<const Match*> matches_of(const Rule& rule) {
  std::vector<const Match*> all;
  const auto add = [&](const std::vector<Match>& matches) {
    for (const Match& match : matches) all.push_back(&match);
  };
  add(rule.match);
  add(rule.except);
  for (const Override& override : rule.overrides) add(override.match);
  return all;
}

void check_tags(const Config& config, const Registry& registry) {
  std::string declared;
  for (const ClassifierOffer* classifier : registry.classifiers()) {
    if (classifier->table.tags == nullptr) return;
    declared += fmt::format(" {}", classifier->table.tags);
  }
  if (declared.empty()) return;
  for (const SchemeOffer* scheme : registry.schemes()) {
    if (scheme->table.tags == nullptr) return;
    declared += fmt::format(" {}", scheme->table.tags);
  }
  for (const BucketOverride& entry : config.buckets) declared += ' ' + entry.tags.value_or("");
  std::vector<std::string> known{tag::decoded, tag::unnamed};
  for (std::string& tag : split(declared, ' ')) {
    if (!contains(known, tag)) known.push_back(std::move(tag));
  }
  std::vector<AnalyzerChoice> choices = config.analyzers;
  choices.insert(choices.end(), config.pair_analyzers.begin(), config.pair_analyzers.end());
  for (const AnalyzerChoice& choice : choices) {
    for (const std::string& tag : declared_names(choice.offer->table.tags)) {
      if (contains(known, tag)) continue;
      throw plugin_error(
          fmt::format("the analyzer '{}' ({}) reads the tag '{}': no plugin declares it, and 'buckets' does "
                      "not give it.{}",
                      choice.offer->table.id, choice.offer->plugin->path, tag, suggestion(tag, known)));
    }
  }
  for (const Rule& rule : config.rules) {
    for (const Match* match : matches_of(rule)) {
      for (const std::string& tag : match->tags) {
        if (!match->origin.is_users() || contains(known, tag)) continue;
        throw match->origin.error(fmt::format(
            "unknown tag '{}': no plugin declares it, and 'buckets' does not give it.{}", tag, suggestion(tag, known)));
      }
    }
  }
}

}  // namespace lens::core
