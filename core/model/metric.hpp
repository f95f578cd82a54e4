#pragma once

#include <optional>

#include "support/basics.hpp"

namespace lens::core {

// See `lens_metric_info`.
struct Metric {
  std::string name;
  std::string description;
  std::uint32_t flags;
  std::string analyzer;
  bool is_of_whole_tensors = false;

  [[nodiscard]] bool has(std::uint32_t flag) const { return (flags & flag) != 0; }
};

inline std::optional<std::size_t> position_of(const std::vector<Metric>& metrics, std::string_view name) {
  const auto found = std::ranges::find(metrics, name, &Metric::name);
  return found != metrics.end() ? std::optional<std::size_t>(found - metrics.begin()) : std::nullopt;
}

}  // namespace lens::core
