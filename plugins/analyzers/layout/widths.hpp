// Finds widths that disagree with config.json. It sees what siblings cannot: a fault that all layers share.
#pragma once

#include <fmt/core.h>

#include <array>
#include <lens/text.hpp>
#include <set>
#include <unordered_set>

#include "config.hpp"
#include "report.hpp"

namespace lens::layout {
namespace widths {

struct Width {
  std::string_view ending;
  std::size_t axis;
  const char* key;
  double spare = 0;  // the share by which it may be larger, as tables with rows for special tokens are
};

// Only names whose meaning is the same in the models of `transformers`.
inline constexpr std::array<Width, 12> known{{
    {"embed_tokens.weight", 0, "vocab_size", 0.01},
    {"embed_tokens.weight", 1, "hidden_size"},
    {"word_embeddings.weight", 0, "vocab_size", 0.01},
    {"wte.weight", 0, "vocab_size", 0.01},
    {"model.norm.weight", 0, "hidden_size"},
    {".input_layernorm.weight", 0, "hidden_size"},
    {".post_attention_layernorm.weight", 0, "hidden_size"},
    {".ln_1.weight", 0, "n_embd"},
    {".mlp.up_proj.weight", 0, "intermediate_size"},
    {".mlp.gate_proj.weight", 0, "intermediate_size"},
    {".mlp.down_proj.weight", 1, "intermediate_size"},
    {".intermediate.dense.weight", 0, "intermediate_size"},
}};

// An ending that starts with a dot must follow the layer's number.
inline bool is_named(std::string_view name, std::string_view ending) {
  if (!name.ends_with(ending)) return false;
  name.remove_suffix(ending.size());
  return !ending.starts_with('.') || (!name.empty() && numbering::is_digit(name.back()));
}

inline bool fits(std::uint64_t width, std::uint64_t stated, double spare) {
  return width >= stated && static_cast<double>(width - stated) <= spare * static_cast<double>(stated);
}

// Other towers and heads reuse the names at widths of their own.
inline bool is_in_main_model(std::string_view name) {
  for (std::size_t dot = name.find('.'); dot != std::string_view::npos; dot = name.find('.')) {
    const std::string_view segment = name.substr(0, dot);
    if (numbering::number(segment) || name.find('.', dot + 1) == std::string_view::npos) return true;
    if (!has_word("model language_model transformer bert roberta encoder embeddings layers layer h", segment))
      return false;
    name.remove_prefix(dot + 1);
  }
  return true;
}

struct Tally {
  std::uint64_t stated = 0;
  std::vector<const Member*> wrong;
  std::map<std::uint64_t, std::set<std::uint64_t>> by_layer;  // the widths that each has
};

// The config states the usual width of an MLP. A run of layers, or a layer at either end, may have another throughout.
inline bool is_widened_by_design(const Tally& tally, std::uint64_t layer) {
  const auto own = tally.by_layer.find(layer);
  const auto is_usual = [&](const auto& entry) { return entry.second == std::set{tally.stated}; };
  if (own == tally.by_layer.end() || own->second.size() > 1 || std::ranges::none_of(tally.by_layer, is_usual))
    return false;
  if (own == tally.by_layer.begin() || std::next(own) == tally.by_layer.end()) return true;
  return std::prev(own)->second == own->second || std::next(own)->second == own->second;
}

}  // namespace widths

// Passes over the tensors that are reported as resized already.
inline void find_wrong_widths(const std::vector<Member>& members, const Config& config, Reports& reports) {
  std::unordered_set<std::string_view> explained(reports.resized.tensors.begin(), reports.resized.tensors.end());
  std::map<std::pair<std::string, std::string_view>, widths::Tally> by_key_and_model;
  std::map<std::string, std::set<std::string_view>> described;  // the models that bear a key out
  for (const Member& weight : members) {
    if (weight.part_of() != unknown || !has_width(weight) || weight.is_excluded() || !weight.is_included() ||
        weight.is_side())
      continue;
    for (const auto& [ending, axis, key, spare] : widths::known) {
      if (!widths::is_named(weight.name(), ending) || axis >= weight.rank()) continue;
      const auto setting = config.find(weight.name(), {key});
      if (!setting || !widths::is_in_main_model(weight.name())) continue;
      widths::Tally& tally = by_key_and_model[{setting->key, model_of(weight)}];
      tally.stated = setting->value;
      if (weight.layer() != unknown && key == std::string_view("intermediate_size")) {
        tally.by_layer[weight.layer()].insert(weight.shape()[axis]);
      }
      if (widths::fits(weight.shape()[axis], setting->value, spare)) {
        described[setting->key].insert(model_of(weight));
      } else if (explained.emplace(weight.name()).second) {
        tally.wrong.push_back(&weight);
      }
    }
  }
  for (auto& entry : by_key_and_model) {
    const auto& [key, model] = entry.first;
    widths::Tally& tally = entry.second;
    std::erase_if(tally.wrong,
                  [&](const Member* weight) { return widths::is_widened_by_design(tally, weight->layer()); });
    if (tally.wrong.empty() || (described.contains(key) && !described[key].contains(model))) continue;
    const Member& example = *tally.wrong.front();
    reports.misstated.faults.push_back(
        fmt::format("config.json has {} = {}, but {} has the shape {}{}", key, tally.stated, example.name(),
                    bracketed(example.shape()),
                    tally.wrong.size() > 1 ? fmt::format(", and {} more disagree", tally.wrong.size() - 1) : ""));
    for (const Member* weight : tally.wrong) reports.misstated.tensors.emplace_back(weight->name());
  }
}

}  // namespace lens::layout
