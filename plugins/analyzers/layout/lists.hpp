// A checkpoint seen as numbered lists of layers and of experts.
#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <lens/sdk/tensor.hpp>
#include <map>
#include <string>
#include <vector>

namespace lens::layout {

inline bool mentions(std::string_view text, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(words, [&](std::string_view word) { return text.find(word) != std::string_view::npos; });
}

// The first segment of a name, if that is neither the tensor's module nor its list of layers. In a folder, each further
// model has one of its own.
inline std::string_view model_of(const Member& weight) {
  const std::string_view name = weight.name();
  const std::size_t second_dot = name.find('.', name.find('.') + 1);
  if (second_dot == std::string_view::npos || !weight.role().starts_with(name.substr(0, second_dot))) return {};
  return name.substr(0, name.find('.'));
}

bool is_matrix(const Member& weight);

// Whether its shape is known, is that of its values, and follows from the model's widths.
bool has_width(const Member& weight);

// A layer or an expert.
struct Item {
  // By the rest of their names, such as ".mlp.weight". In a layer, one expert stands for all, as ".experts.*.weight".
  std::map<std::string, const Member*> weights;
  bool has_lost_tensor = false;
};

struct List {
  std::string stem;  // "model.layers."
  bool holds_experts = false;
  bool holds_stages = false;  // which hold layers, and differ by design
  bool is_selected = false;   // by --include and --exclude, at least in part
  std::map<std::uint64_t, Item> items;

  [[nodiscard]] std::uint64_t first() const { return items.begin()->first; }
  [[nodiscard]] std::uint64_t last() const { return items.rbegin()->first; }
  [[nodiscard]] std::string name() const { return stem + '*'; }
  [[nodiscard]] std::string name(std::uint64_t number) const { return stem + std::to_string(number); }
  [[nodiscard]] std::string_view model() const { return model_of(*items.begin()->second.weights.begin()->second); }
  [[nodiscard]] const char* noun() const { return holds_experts ? "expert" : "layer"; }
  [[nodiscard]] bool is_in_stage() const { return stem.find_first_of("0123456789", stem.find('.')) != stem.npos; }
  [[nodiscard]] std::string_view label() const;  // "layers"
  [[nodiscard]] bool is_called_layers() const;
};

// The lists that can be judged, in the order of their stems. They point into `members`.
std::vector<List> lists_of(const std::vector<Member>& members);

}  // namespace lens::layout
