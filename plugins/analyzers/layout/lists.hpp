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

// The same whether or not a module is wrapped or packed.
std::string plain_name(std::string_view name);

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
  std::string stem;         // "model.layers."
  std::string_view prefix;  // of the part of a folder that holds it
  bool holds_experts = false;
  bool holds_stages = false;  // which hold layers, and differ by design
  bool is_selected = false;   // by --include and --exclude, at least in part, and not skipped by the table
  std::map<std::uint64_t, Item> items;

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
std::vector<List> lists_of(const std::vector<Member>& members);

}  // namespace lens::layout
