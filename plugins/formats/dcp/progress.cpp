#include "formats/dcp/progress.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <tuple>

#include "lib/safetensors/header.hpp"

namespace dcp {
namespace {

constexpr std::size_t max_scalars = 24;
constexpr std::size_t max_key_bytes = 64;

bool tells_progress(std::string_view key) {
  constexpr std::array words{"_epoch_", "_step_",    "_steps_",  "_iteration_", "_iter_",   "_updates_",
                             "_loss_",  "_samples_", "_tokens_", "_lr_",        "_version_"};
  const std::string last = fmt::format("_{}_", key.substr(key.rfind('.') + 1));
  return key.size() <= max_key_bytes &&
         std::ranges::any_of(words, [&](const char* word) { return last.find(word) != std::string::npos; }) &&
         !safetensors::may_hold_secret(key);
}

void collect(std::string_view key, const pickle::Node& value, std::vector<Scalar>& scalars) {
  const auto number = value.number();
  if (!number || scalars.size() == max_scalars || !tells_progress(key)) return;
  const std::string digits = value.integer() ? std::to_string(*value.integer()) : fmt::format("{}", *number);
  scalars.push_back({std::string(key), std::isfinite(*number) ? digits : '"' + digits + '"'});
}

}  // namespace

std::vector<Scalar> progress_in(const std::string& name, const pickle::Node& object) {
  std::vector<Scalar> scalars;
  collect(name, object, scalars);
  const pickle::Node::Items entries = (object.items().size() == 1 ? object[0] : object).entries();
  for (std::size_t i = 0; i < entries.size(); i += 2) collect(entries[i]->text(), *entries[i + 1], scalars);
  return scalars;
}

void add_progress(std::vector<Scalar> scalars, lens::Catalog& catalog) {
  std::ranges::stable_sort(scalars, {}, [](const Scalar& scalar) {
    return std::tuple(scalar.key.ends_with("lr"), std::ranges::count(scalar.key, '.'), std::string_view(scalar.key));
  });
  scalars.resize(std::min(scalars.size(), max_scalars));
  for (const Scalar& scalar : scalars) catalog.add_fact(scalar.key, scalar.json);
}

}  // namespace dcp
