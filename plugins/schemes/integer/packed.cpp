// The `pack-quantized` format of compressed-tensors.
#include <fmt/core.h>

#include <cstring>

#include "config_groups.hpp"
#include "lib/quantization/parts.hpp"
#include "recognisers.hpp"

namespace lens::integer {
namespace {

using namespace quantization;

// Empty unless the tensor is a list of integers that could be read.
std::vector<std::uint64_t> shape_in(const Tensor& tensor, std::string_view content) {
  if ((tensor.dtype() != LENS_I64 && tensor.dtype() != LENS_I32) || tensor.element_count() > LENS_MAX_RANK) return {};
  const std::size_t bytes = traits(tensor.dtype()).bytes;
  std::vector<std::uint64_t> shape(content.size() / bytes);
  for (std::size_t i = 0; i < shape.size(); ++i) std::memcpy(&shape[i], &content[i * bytes], bytes);
  return shape;
}

// The true shape of each weight, read side by side.
std::vector<std::vector<std::uint64_t>> read_shapes(const Survey& checkpoint, std::span<const Tensor> codes) {
  std::vector<std::uint64_t> records;
  std::vector<std::size_t> owners;
  for (std::size_t i = 0; i < codes.size(); ++i) {
    if (const std::optional<Tensor> record = sibling(checkpoint, prefix_of(codes[i].name()), "weight_shape")) {
      records.push_back(record->index());
      owners.push_back(i);
    }
  }
  const std::vector<std::string_view> contents = checkpoint.read_tensors(records);
  std::vector<std::vector<std::uint64_t>> shapes(codes.size());
  for (std::size_t i = 0; i < records.size(); ++i)
    shapes[owners[i]] = shape_in(checkpoint.tensors()[records[i]], contents[i]);
  return shapes;
}

std::vector<unsigned> widths_that_fit(const ConfigGroups& config, std::uint64_t columns, std::uint64_t words) {
  std::vector<unsigned> widths = config.widths.empty() ? std::vector{1U, 2U, 3U, 4U, 5U, 6U, 7U, 8U} : config.widths;
  std::erase_if(widths, [&](unsigned bits) { return words_for(columns, bits) != words; });
  return widths;
}

void describe_packed_zero_points(const Taken& zero_points, std::vector<std::uint64_t> shape, Layout& layout) {
  std::uint64_t& rows = shape[shape.size() - 2];
  if (layout.rows_per_scale != 1 || (rows != layout.rows && rows * layout.bits % word_bits != 0)) {
    throw Refusal(description(zero_points) + ", a packing of zero points that is not decoded");
  }
  rows = words_for(rows, layout.bits);
  shape.back() = layout.groups;
  require(zero_points, LENS_I32, shape);
  layout.zero_points = ZeroPoints::columns;
  layout.zero_points_part = zero_points.part.index;
}

// Takes all parts first, so that they belong to the weight even if it is refused.
Layout packed_layout(Candidate& candidate, const ConfigGroups& config, const std::vector<std::uint64_t>& shape) {
  const std::optional<Taken> scales = candidate.take_scales("weight_scale");
  const std::optional<Taken> zero_points = candidate.take("weight_zero_point", record_tags);
  const std::optional<Taken> g_idx = candidate.take("weight_g_idx", record_tags);
  const bool is_marlin = candidate.take_scales("scale_packed").has_value();
  candidate.take("weight_shape", record_tags);
  if (is_marlin) {
    candidate.take("meta", record_tags);
    throw Refusal("it has the marlin-24 layout, which is not decoded");
  }

  const Tensor& codes = candidate.codes();
  const Matrix words = matrix_of(codes);
  if (shape.empty()) throw Refusal("its true shape is unknown, because weight_shape is missing or cannot be read");
  const bool has_rows = std::equal(shape.begin(), shape.end() - 1, codes.shape().begin(), codes.shape().end() - 1);
  const std::vector<unsigned> widths = widths_that_fit(config, shape.back(), words.columns);
  // The shape is true even if the config's width is not.
  if (has_rows && !widths_that_fit(ConfigGroups(Json()), shape.back(), words.columns).empty())
    candidate.weight().shape = shape;
  if (!has_rows || widths.empty()) {
    throw Refusal(fmt::format("{}, which does not fit the weight_shape {}", description(codes), bracketed(shape)));
  }
  if (widths.size() > 1) throw Refusal(fmt::format("codes of {} and of {} bits both fit it", widths[0], widths[1]));
  candidate.weight().scheme = scheme_name(widths.front());

  Layout layout{.rows = words.rows, .columns = shape.back(), .bits = widths.front(), .element_bytes = 4};
  config.describe_scales(candidate, scales, g_idx, layout);
  if (zero_points && zero_points->dtype() != LENS_I8) {
    describe_packed_zero_points(*zero_points, shape, layout);
  } else {
    config.describe_zero_points(zero_points, *scales, layout);
  }
  return layout;
}

}  // namespace

void recognise_packed(Survey& checkpoint, Declarations& declarations, std::span<const Tensor> codes) {
  const std::vector<std::vector<std::uint64_t>> shapes = read_shapes(checkpoint, codes);
  for (std::size_t i = 0; i < codes.size(); ++i) {
    const ConfigGroups config(declarations.config(codes[i]));
    Candidate candidate(checkpoint, codes[i], scheme_name(config.widths.empty() ? 4 : config.widths.front()));
    candidate.add_layout([&] { return packed_layout(candidate, config, shapes[i]); });
  }
}

}  // namespace lens::integer
