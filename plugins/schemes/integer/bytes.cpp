// Layouts that keep the name `weight` for a tensor of bytes.
#include <fmt/core.h>

#include "config_groups.hpp"
#include "lib/quantization/decoding.hpp"
#include "lib/quantization/parts.hpp"
#include "recognisers.hpp"

namespace lens::integer {
namespace {

using namespace quantization;

// One signed code in each byte, or two along a row.
Layout signed_rows(Candidate& candidate, unsigned bits) {
  const Matrix stored = matrix_of(candidate.codes());
  candidate.weight().shape.back() = stored.columns * (8 / bits);
  return {.rows = stored.rows, .columns = candidate.weight().shape.back(), .bits = bits, .is_signed = true};
}

const Json& parameter(const Json& record, std::string_view key) {
  return record[key] ? record[key] : record["params"][key];
}

std::uint64_t rotation_size(const Json& record, std::uint64_t columns) {
  const Json& declared = parameter(record, "convrot_groupsize");
  const auto size = static_cast<std::uint64_t>(declared ? declared.integer().value_or(0) : 256);
  if (size < 4 || !std::has_single_bit(size) || std::countr_zero(size) % 2 != 0 || columns % size != 0) {
    throw Refusal(fmt::format("its convrot_groupsize is not a power of 4 that divides its {} columns", columns));
  }
  return size;
}

Layout comfy_awq(Candidate& candidate, const std::optional<Taken>& scales, const std::optional<Taken>& offsets) {
  Layout layout = signed_rows(candidate, 4);
  layout.is_signed = false;
  layout.scales = floats_of(scales, "weight_scale");
  layout.offsets = floats_of(offsets, "weight_zeros");
  layout.are_scales_transposed = true;
  layout.groups = matrix_of(*scales).rows;
  for (const Taken& grid : {*scales, *offsets}) require(grid, grid.dtype(), {layout.groups, layout.rows});
  if (layout.columns % layout.groups != 0) throw Refusal(description(*scales) + ", which splits its rows unevenly");
  layout.group_columns = layout.columns / layout.groups;
  candidate.declare(tag::rescaled, awq_note);
  return layout;
}

void add_comfy(Survey& checkpoint, const Tensor& codes, const Json& record) {
  const std::string_view format = record["format"].text();
  const unsigned bits = format == "int8_tensorwise" ? 8 : 4;
  Candidate candidate(checkpoint, codes, scheme_name(bits));
  const std::optional<Taken> scales = candidate.take_scales("weight_scale");
  const std::optional<Taken> offsets = candidate.take("weight_zeros", tag::zero_start);
  candidate.add_layout([&] {
    if (format == "awq_w4a16") return comfy_awq(candidate, scales, offsets);
    Layout layout = signed_rows(candidate, bits);
    ConfigGroups(Json()).describe_scales(candidate, scales, std::nullopt, layout);
    if (format == "convrot_w4a4" || parameter(record, "convrot").flag().value_or(false)) {
      layout.rotation = rotation_size(record, layout.columns);
    }
    return layout;
  });
}

void add_modelopt_int4(Survey& checkpoint, const Tensor& codes) {
  Candidate candidate(checkpoint, codes, scheme_name(4));
  const std::optional<Taken> scales = candidate.take_scales("weight_scale");
  candidate.take("weight_scale_2", tag::activation_scale);  // W4A8's, for a kernel that goes on to FP8
  candidate.add_layout([&] {
    const Matrix stored = matrix_of(codes);
    std::vector<std::uint64_t>& shape = candidate.weight().shape;
    shape[shape.size() - 2] *= 2;
    Layout layout{.rows = 2 * stored.rows,
                  .columns = stored.columns,
                  .bits = 4,
                  .is_signed = true,
                  .packing = Packing::row_pairs};
    ConfigGroups(Json()).describe_scales(candidate, scales, std::nullopt, layout);
    // A pre_quant_scale brings a note of its own.
    if (!sibling(checkpoint, candidate.prefix(), "pre_quant_scale")) candidate.declare(tag::rescaled, awq_note);
    return layout;
  });
}

void add_unpacked(Survey& checkpoint, Declarations& declarations, const Tensor& codes) {
  const ConfigGroups config(declarations.config(codes));
  Candidate candidate(checkpoint, codes, scheme_name(config.widths.size() == 1 ? config.widths.front() : 8));
  const std::optional<Taken> scales = candidate.take_scales("weight_scale");
  const std::optional<Taken> zero_points = candidate.take("weight_zero_point", record_tags);
  const std::optional<Taken> g_idx = candidate.take("weight_g_idx", record_tags);
  if (declarations.modelopt_algorithm(codes).find("_SQ") != std::string_view::npos) {
    candidate.declare(tag::rescaled, "SmoothQuant rescales its columns, so it differs from the base by design");
  }
  candidate.add_layout([&] {
    if (declarations.is_comfy(candidate.prefix())) {
      throw Refusal("its comfy_quant record cannot be read, so it may or may not be rotated (convrot)");
    }
    Layout layout = signed_rows(candidate, 8);
    config.describe_scales(candidate, scales, g_idx, layout);
    config.describe_zero_points(zero_points, *scales, layout);
    return layout;
  });
}

// Scales of one byte belong to the float formats.
bool is_wide_scale(const Tensor& scales) {
  return scales.dtype() == 0 || (is_float(scales.dtype()) && traits(scales.dtype()).bytes > 1);
}

bool has_two_scale_rows_each(const Tensor& codes, const Tensor& scales) {
  const std::size_t rank = codes.rank();
  return rank >= 2 && scales.rank() == rank && scales.shape()[rank - 2] == 2 * codes.shape()[rank - 2];
}

}  // namespace

void recognise_bytes(Survey& checkpoint, Declarations& declarations, std::span<const Tensor> codes) {
  for (const Tensor& weight : codes) {
    const std::string_view prefix = prefix_of(weight.name());
    const Json& record = declarations.comfy(prefix);
    if (const std::string_view format = record["format"].text(); !format.empty()) {
      if (has_word("int8_tensorwise convrot_w4a4 awq_w4a16", format)) add_comfy(checkpoint, weight, record);
      continue;
    }
    const std::optional<Tensor> scales = sibling(checkpoint, prefix, "weight_scale");
    if (!scales || !is_wide_scale(*scales)) continue;
    if (weight.dtype() == LENS_I8) {
      add_unpacked(checkpoint, declarations, weight);
    } else if (has_two_scale_rows_each(weight, *scales)) {
      add_modelopt_int4(checkpoint, weight);
    }
  }
}

}  // namespace lens::integer
