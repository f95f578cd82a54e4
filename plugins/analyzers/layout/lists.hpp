// A checkpoint seen as numbered lists of layers and of experts.
#pragma once

#include <algorithm>
#include <boost/container/flat_map.hpp>
#include <cstdint>
#include <initializer_list>
#include <lens/sdk/analyzer.hpp>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace lens::layout {

inline bool mentions(std::string_view text, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(words, [&](std::string_view word) { return text.find(word) != std::string_view::npos; });
}

// The same whether or not a module is wrapped or packed.
std::string plain_name(std::string_view name);

bool is_matrix(const Member& weight);

// Whether its shape is known, is that of its values, and follows from the model's widths.
bool has_width(const Member& weight);

// By the rest of their names, such as ".mlp.weight".
using Weights = boost::container::flat_map<std::string_view, const Member*>;

// A layer or an expert.
struct Item {
  // In a layer, one expert stands for all, as ".experts.*.weight".
  Weights weights;
  bool has_lost_tensor = false;
  bool is_like_previous = false;  // known to be, in its names and shapes
};

struct List {
  std::string stem;         // "model.layers."
  std::string_view prefix;  // of the part of a folder that holds it
  bool holds_experts = false;
  bool holds_stages = false;  // which hold layers, and differ by design
  bool is_selected = false;   // by --include and --exclude, at least in part, and not skipped by the table
  std::map<std::uint64_t, Item> items;
  std::shared_ptr<const void> names;  // owns the keys of its weights that are no part of a tensor's name

  [[nodiscard]] std::uint64_t first() const { return items.begin()->first; }
  [[nodiscard]] std::uint64_t last() const { return items.rbegin()->first; }
  [[nodiscard]] std::string name() const { return stem + '*'; }
  [[nodiscard]] std::string name(std::uint64_t number) const { return stem + std::to_string(number); }
  [[nodiscard]] const char* noun() const { return holds_experts ? "expert" : "layer"; }
  [[nodiscard]] bool is_in_stage() const {
    return stem.find_first_of("0123456789", std::max(prefix.size(), stem.find('.'))) != stem.npos;
  }
  [[nodiscard]] std::string_view label() const;  // "layers"
  [[nodiscard]] bool is_called_layers() const;
};

// The lists that can be judged, in the order of their stems. They point into `members`.
std::vector<List> lists_of(const Checkpoint& checkpoint, const std::vector<Member>& members);

}  // namespace lens::layout
