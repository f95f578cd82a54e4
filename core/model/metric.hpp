#pragma once

#include <optional>

#include "support/glob.hpp"

namespace lens::core {

// See `lens_metric_info`.
struct Metric {
  std::string name;
  std::string description;
  std::uint32_t flags;
  std::string analyzer;
  std::vector<Glob> match = {};  // of a whole-tensor analyzer

  [[nodiscard]] bool is_of_whole_tensors() const { return !match.empty(); }
  [[nodiscard]] bool has(std::uint32_t flag) const { return (flags & flag) != 0; }
};

inline std::optional<std::size_t> position_of(const std::vector<Metric>& metrics, std::string_view name) {
  const auto found = std::ranges::find(metrics, name, &Metric::name);
  return found != metrics.end() ? std::optional<std::size_t>(found - metrics.begin()) : std::nullopt;
}

}  // namespace lens::core
