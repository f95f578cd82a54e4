#include "formats/dcp/facts.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <tuple>

#include "lib/safetensors/secrets.hpp"

namespace dcp {
namespace {

constexpr std::size_t max_facts = 24;
constexpr std::size_t max_key_bytes = 64;

bool tells_progress(std::string_view key) {
  constexpr std::array words{"_epoch_", "_step_",    "_steps_",  "_iteration_", "_iter_",   "_updates_",
                             "_loss_",  "_samples_", "_tokens_", "_lr_",        "_version_"};
  const std::string last = fmt::format("_{}_", key.substr(key.rfind('.') + 1));
  return key.size() <= max_key_bytes &&
         std::ranges::any_of(words, [&](const char* word) { return last.find(word) != std::string::npos; }) &&
         !safetensors::may_hold_secret(key);
}

void collect(std::string_view key, const pickle::Node& value, std::vector<Fact>& facts) {
  const auto number = value.number();
  if (!number || facts.size() == max_facts || !tells_progress(key)) return;
  const std::string digits = value.integer() ? std::to_string(*value.integer()) : fmt::format("{}", *number);
  facts.push_back({std::string(key), std::isfinite(*number) ? digits : '"' + digits + '"'});
}

}  // namespace

std::vector<Fact> facts_of(const std::string& name, const pickle::Node& object) {
  std::vector<Fact> facts;
  collect(name, object, facts);
  const pickle::Node::Items entries = (object.items().size() == 1 ? object[0] : object).entries();
  for (std::size_t i = 0; i < entries.size(); i += 2) collect(entries[i]->text(), *entries[i + 1], facts);
  return facts;
}

void add_facts(std::vector<Fact> facts, lens::Catalog& catalog) {
  std::ranges::stable_sort(facts, {}, [](const Fact& fact) {
    return std::tuple(fact.key.ends_with("lr"), std::ranges::count(fact.key, '.'), std::string_view(fact.key));
  });
  facts.resize(std::min(facts.size(), max_facts));
  for (const Fact& fact : facts) catalog.add_fact(fact.key, fact.json);
}

}  // namespace dcp
