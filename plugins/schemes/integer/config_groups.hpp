#pragma once

#include "lib/integer_codes/candidate.hpp"
#include "lib/quantization/declarations.hpp"

namespace lens::integer {

// The integer weights among the `config_groups` of compressed-tensors. A group names its layers by class or by regular
// expression, so a layer is matched to the settings that fit its shapes instead.
struct ConfigGroups {
  explicit ConfigGroups(const quantization::Json& config);

  // Fits the scales, and any g_idx, to a layout that has its rows and columns, or throws a Refusal.
  void describe_scales(Candidate& candidate, const std::optional<Taken>& scales, const std::optional<Taken>& g_idx,
                       Layout& layout) const;
  // The same for any zero points that are not packed.
  void describe_zero_points(const std::optional<Taken>& zero_points, const Tensor& scales, Layout& layout) const;

  std::vector<unsigned> widths;
  std::vector<std::uint64_t> group_columns;
  std::vector<std::uint64_t> block_rows;
  bool needs_zero_points = false;
  bool needs_group_index = false;
  bool is_rotated = false;
};

}  // namespace lens::integer
