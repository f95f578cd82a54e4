// The paths of modules, such as "model.layers.0.mlp.up_proj".
#pragma once

#include <functional>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lib/dotted/dotted.hpp"

namespace lens::adapter {

using Segments = std::vector<std::string_view>;

// Longer names are no paths of modules, and are passed over.
bool is_path(std::string_view name);

Segments segments_of(std::string_view path);
std::string path_of(std::span<const std::string_view> segments);
std::string_view parent_of(std::string_view path);
// Empty if it has one segment.
std::string_view without_first(std::string_view path);
// With underscores for dots, as kohya writes it.
std::string flattened(std::string_view path);
// The same for a module in every layer and expert.
std::string family_of(std::string_view path);
// The path with the numbers of another, if that has as many.
std::optional<std::string> renumbered(std::string_view path, std::string_view other);

// A path, cut at its first number.
struct LayerPath {
  std::string_view stack;  // "model.layers"
  std::uint64_t layer;
  std::string_view rest;  // ".0.mlp.up_proj"
};
std::optional<LayerPath> layer_path(std::string_view path);

// Names that PEFT matches against a whole path, or against its end after a dot.
class Endings {
 public:
  void add(std::string_view name) { names_.emplace(name); }

  [[nodiscard]] bool empty() const { return names_.empty(); }
  [[nodiscard]] bool has(std::string_view name) const { return names_.contains(name); }
  [[nodiscard]] bool matches(std::string_view path) const;
  // Whether it matches the path or a module around it.
  [[nodiscard]] bool covers(std::string_view path) const;

 private:
  std::set<std::string, std::less<>> names_;
};

}  // namespace lens::adapter
