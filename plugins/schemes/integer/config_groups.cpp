#include "config_groups.hpp"

#include <fmt/core.h>

namespace lens::integer {
namespace {

using quantization::Json;

void add_size(const Json& size, std::vector<std::uint64_t>& sizes) {
  if (size.integer().value_or(0) > 0) sizes.push_back(*size.integer());
}

std::span<const std::uint64_t> without_trailing_ones(std::span<const std::uint64_t> shape) {
  while (!shape.empty() && shape.back() == 1) shape = shape.first(shape.size() - 1);
  return shape;
}

}  // namespace

ConfigGroups::ConfigGroups(const Json& config) : is_rotated(!config["transform_config"].members().empty()) {
  std::size_t count = 0;
  std::size_t asymmetric = 0;
  std::size_t reordered = 0;
  for (const Json& group : config["config_groups"].members()) {
    const Json& weights = group["weights"];
    const std::int64_t bits = weights["num_bits"].integer().value_or(0);
    if (bits < 1 || bits > 8 || weights["type"].text() == "float") continue;
    ++count;
    asymmetric += weights["symmetric"].flag().value_or(true) ? 0 : 1;
    reordered += weights["actorder"].text() == "group" ? 1 : 0;
    if (std::count(widths.begin(), widths.end(), bits) == 0) widths.push_back(static_cast<unsigned>(bits));
    add_size(weights["group_size"], group_columns);
    if (const std::vector<Json>& block = weights["block_structure"].members(); block.size() == 2) {
      add_size(block[0], block_rows);
      add_size(block[1], group_columns);
    }
  }
  needs_zero_points = count > 0 && asymmetric == count;
  needs_group_index = count > 0 && reordered == count;
}

void ConfigGroups::describe_scales(Candidate& candidate, const std::optional<Taken>& scales,
                                   const std::optional<Taken>& g_idx, Layout& layout) const {
  if (is_rotated)
    candidate.declare(tag::rotated, "the config declares rotations, so it may differ from the base by design");
  layout.scales = floats_of(scales, "weight_scale");
  const std::vector<std::uint64_t>& shape = candidate.weight().shape;
  const auto leads = [&](std::span<const std::uint64_t> axes) {
    return axes.size() < shape.size() && std::equal(axes.begin(), axes.end(), shape.begin());
  };
  if (leads(without_trailing_ones(scales->shape()))) {
    layout.rows_per_scale = layout.rows / scales->element_count();
    return;
  }
  const bool is_by_row = leads(scales->shape().first(scales->rank() - 1));
  if (scales->rank() != shape.size() || scales->row_length() > layout.columns ||
      (!is_by_row && (shape.size() != 2 || block_rows.empty()))) {
    throw Refusal(fmt::format("{}, which does not fit a weight of {}", description(*scales), bracketed(shape)));
  }
  layout.groups = scales->row_length();
  if (!is_by_row) layout.rows_per_scale = group_length(layout.rows, scales->shape().front(), block_rows);
  if (g_idx) {
    require(*g_idx, LENS_I32, {layout.columns});
    layout.group_index_part = g_idx->part.index;
  } else if (needs_group_index) {
    throw Refusal("the config says that its columns are reordered (actorder), but it has no weight_g_idx");
  } else {
    layout.group_columns = group_length(layout.columns, layout.groups, group_columns);
  }
}

void ConfigGroups::describe_zero_points(const std::optional<Taken>& zero_points, const Tensor& scales,
                                        Layout& layout) const {
  if (zero_points) {
    require(*zero_points, LENS_I8, {scales.shape().begin(), scales.shape().end()});
    layout.zero_points = ZeroPoints::plain;
    layout.zero_points_part = zero_points->part.index;
  } else if (needs_zero_points) {
    throw Refusal("the config says that it is asymmetric, but it has no zero points");
  }
}

}  // namespace lens::integer
