#pragma once

#include "support/basics.hpp"

namespace lens::core {

// See `lens_metric_info`.
struct Metric {
  std::string name;
  std::string description;
  std::uint32_t flags;
  std::string analyzer;

  [[nodiscard]] bool has(std::uint32_t flag) const { return (flags & flag) != 0; }
};

}  // namespace lens::core
