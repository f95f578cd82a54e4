#include "layouts.hpp"

#include <fmt/core.h>

#include <numeric>

#include "cpu_int4.hpp"
#include "lib/integer_codes/four_bit.hpp"
#include "lib/quantization/decoding.hpp"
#include "lib/quantization/parts.hpp"

namespace lens::torchao {
namespace {

using integer::description;
using integer::require;
using quantization::Block;
using quantization::divide_up;
using quantization::ScaledFloats;
using quantization::shape_of;

// A stack of matrices, with a scale for each block of each.
struct Grid {
  integer::Matrix matrix;
  Block block;
};

integer::Part floats_at(const Weight& weight, std::string_view part) {
  return integer::floats_of(weight.find(part), part);
}

void require_count(const Tensor& tensor, std::uint64_t count) {
  if (tensor.element_count() != count)
    throw Refusal(fmt::format("{}, where {} are expected", description(tensor), counted(count, "value")));
}

// torchao's blocks may span any axes. Those that span whole trailing ones, as in a convolution, are blocks of a matrix
// too.
Grid grid_of(const Tensor& codes, Shape block, const Tensor& scales) {
  const integer::Matrix whole = integer::matrix_of(codes);
  Shape shape = shape_of(codes);
  const auto divides = [](std::uint64_t length, std::uint64_t size) { return size != 0 && length % size == 0; };
  if (!std::ranges::equal(shape, block, divides))
    throw Refusal(fmt::format("{}, which blocks of {} do not divide", description(codes), bracketed(block)));
  require_count(
      scales, codes.element_count() / std::accumulate(block.begin(), block.end(), std::uint64_t{1}, std::multiplies()));
  if (scales.element_count() == 1) return {whole, {whole.rows, whole.columns}};
  while (std::any_of(block.begin(), block.end() - 2, [](std::uint64_t size) { return size != 1; })) {
    if (block.back() != shape.back()) throw Refusal("its blocks span more than two axes");
    for (Shape* sizes : {&shape, &block}) {
      sizes->end()[-2] *= sizes->back();
      sizes->pop_back();
    }
  }
  return {{shape.end()[-2], shape.back()}, {block.end()[-2], block.back()}};
}

// Codes of fewer bits take a byte each too.
unsigned bits_of(const Subclass& subclass) {
  const std::string_view dtype = subclass.attribute("target_dtype").text();
  for (unsigned bits = 1; bits < 8; ++bits) {
    if (dtype == integer::scheme_name(bits) || subclass.attribute("quant_max").integer() == (1 << (bits - 1)) - 1)
      return bits;
  }
  return 8;
}

// Of a weight with two codes to a byte.
void double_columns(Weight& weight) {
  integer::matrix_of(weight.candidate.codes());
  Shape shape = shape_of(weight.candidate.codes());
  shape.back() = checked_multiply(shape.back(), 2);
  const Shape declared = weight.subclass.sizes("shape");
  if (!declared.empty() && declared != shape)
    throw Refusal(
        fmt::format("{}, which does not fit its shape {}", description(weight.candidate.codes()), bracketed(declared)));
  weight.candidate.weight().shape = shape;
}

// Of the packed INT4 matrices.
std::uint64_t group_size_of(Weight& weight, lens_dtype dtype) {
  const Tensor& codes = weight.candidate.codes();
  if (codes.dtype() != dtype || codes.rank() != 2)
    throw Refusal(fmt::format("{}, where a matrix of {} is expected", description(codes), traits(dtype).name));
  double_columns(weight);
  weight.candidate.weight().scheme = "int4";
  const Shape block = weight.subclass.sizes("block_size");
  if (block.size() != 2 || block[0] != 1 || weight.candidate.weight().shape[1] % block[1] != 0)
    throw Refusal(fmt::format("its block_size {} is not a group that divides a row", bracketed(block)));
  return block[1];
}

void use_fp8_codes(Weight& weight) {
  const Tensor& codes = weight.candidate.codes();
  if (!quantization::is_float(codes.dtype()) || traits(codes.dtype()).bytes != 1)
    throw Refusal(description(codes) + ", where FP8 is expected");
  WeightSpec& spec = weight.candidate.weight();
  spec.flags = 0;
  spec.scheme = "fp8";
  spec.parts.front().tags.append(" ").append(tag::codes);
}

// MX and NVFP4, whose scales take a byte for each short run of a row.
ScaledFloats microscaled(Weight& weight, lens_dtype scale_dtype) {
  const Tensor& codes = weight.candidate.codes();
  integer::matrix_of(codes);
  const Shape& shape = weight.candidate.weight().shape;
  const std::int64_t size = weight.subclass.attribute("block_size").integer().value_or(0);
  const std::optional<bool> is_swizzled = weight.subclass.attribute("is_swizzled_scales").flag();
  // Earlier releases have other names for these, and some another order of the nibbles.
  if (size < 1 || !is_swizzled) throw Refusal("it lacks attributes that torchao 0.16 writes");
  const Block block{1, static_cast<std::uint64_t>(size)};
  if (shape.back() % block.columns != 0) throw Refusal(fmt::format("blocks of {} do not divide its rows", size));
  if (*is_swizzled && shape.size() != 2) throw Refusal("its swizzled scales are decoded only for a matrix");
  Shape expected = quantization::scale_shape(shape, block);
  if (*is_swizzled) expected = {divide_up(expected[0], 128) * 32, divide_up(expected[1], 4) * 16};
  const Taken& scales = weight.at("scale");
  require(scales, scales.dtype() == LENS_U8 ? lens_dtype{LENS_U8} : scale_dtype, expected);
  weight.candidate.weight().parts[scales.part.index].true_dtype = scale_dtype;
  return {.rows = shape.end()[-2],
          .columns = shape.back(),
          .block = block,
          .packing = codes.dtype() == LENS_U8 ? quantization::Packing::e2m1_low_first : quantization::Packing::none,
          .code_dtype = codes.dtype(),
          .scale_dtype = scale_dtype,
          .is_swizzled = *is_swizzled};
}

void use_e2m1_codes(Weight& weight, const char* scheme) {
  require(weight.candidate.codes(), LENS_U8, shape_of(weight.candidate.codes()));
  double_columns(weight);
  weight.candidate.weight().scheme = scheme;
}

}  // namespace

std::optional<Taken> Weight::find(std::string_view part) const {
  const auto found = parts.find(part);
  return found != parts.end() ? std::optional(found->second) : std::nullopt;
}

const Taken& Weight::at(std::string_view part) const {
  const auto found = parts.find(part);
  if (found == parts.end()) throw Refusal(fmt::format("it has no {}", part));
  return found->second;
}

WeightSpec::Decode int8_decoder(Weight& weight) {
  const Tensor& codes = weight.candidate.codes();
  require(codes, LENS_I8, shape_of(codes));
  const Json& domain = weight.subclass.attribute("zero_point_domain");
  if (domain.integer() == 2 || domain.text() == "FLOAT") throw Refusal("its zero points are in the domain FLOAT");
  const auto [matrix, block] = grid_of(codes, weight.subclass.sizes("block_size"), weight.at("scale"));
  integer::Layout layout{.rows = codes.element_count() / matrix.columns,
                         .columns = matrix.columns,
                         .is_signed = true,
                         .scales = floats_at(weight, "scale"),
                         .groups = matrix.columns / block.columns,
                         .group_columns = block.columns,
                         .rows_per_scale = block.rows};
  if (const std::optional<Taken> zeros = weight.find("zero_point")) {
    require_count(*zeros, weight.at("scale").element_count());
    layout.zero_points = integer::ZeroPoints::plain;
    layout.zero_points_part = zeros->part.index;
    const bool is_integer = zeros->dtype() == LENS_I8 || zeros->dtype() == LENS_I32 || zeros->dtype() == LENS_I64;
    layout.zero_points_dtype = is_integer ? zeros->dtype() : floats_at(weight, "zero_point").dtype;
  }
  weight.candidate.weight().scheme = integer::scheme_name(bits_of(weight.subclass));
  return weight.candidate.decoder_of(layout);
}

// Signed nibbles along a row. Its "zero points" are added after the scale.
WeightSpec::Decode int4_decoder(Weight& weight) {
  const std::uint64_t group = group_size_of(weight, LENS_I8);
  const Shape& shape = weight.candidate.weight().shape;
  for (const char* part : {"scale", "zero_point"})
    require(weight.at(part), floats_at(weight, part).dtype, {shape[1] / group, shape[0]});
  return weight.candidate.decoder_of({.rows = shape[0],
                                      .columns = shape[1],
                                      .bits = 4,
                                      .is_signed = true,
                                      .scales = floats_at(weight, "scale"),
                                      .groups = shape[1] / group,
                                      .group_columns = group,
                                      .are_scales_transposed = true,
                                      .offsets = floats_at(weight, "zero_point")});
}

WeightSpec::Decode cpu_int4_decoder(Weight& weight) {
  const std::uint64_t group = group_size_of(weight, LENS_U8);
  WeightSpec& spec = weight.candidate.weight();
  const integer::Part factors = floats_at(weight, "scale_and_zero");
  require(weight.at("scale_and_zero"), factors.dtype, {spec.shape[1] / group, spec.shape[0], 2});
  if (weight.subclass.attribute("transposed").is_true() || spec.shape[0] % 2 != 0 ||
      spec.shape[1] > integer::max_columns)
    throw Refusal("it is transposed, has an odd number of rows, or has rows of more than 2^20 values");
  spec.flags |= LENS_WEIGHT_SCATTERED;
  return CpuInt4({spec.shape[0], spec.shape[1]}, group, factors);
}

WeightSpec::Decode float8_decoder(Weight& weight) {
  use_fp8_codes(weight);
  if (weight.subclass.attribute("transposed").is_true()) throw Refusal("it is transposed");
  const Tensor& codes = weight.candidate.codes();
  const Taken& scales = weight.at("scale");
  const integer::Part floats = floats_at(weight, "scale");
  // torchao goes by the shape of the scales wherever that tells.
  Shape sizes = scales.element_count() == 1 ? shape_of(codes) : weight.subclass.sizes("block_size");
  if (scales.rank() == codes.rank()) {
    sizes = shape_of(codes);
    for (std::size_t axis = 0; axis < sizes.size(); ++axis) sizes[axis] /= scales.shape()[axis];
  }
  const auto [matrix, block] = grid_of(codes, sizes, scales);
  if (block.rows > 1 && block.rows < matrix.rows) weight.candidate.weight().scheme = "fp8-block";
  return ScaledFloats{.rows = matrix.rows,
                      .columns = matrix.columns,
                      .block = block,
                      .code_dtype = codes.dtype(),
                      .scale_dtype = floats.dtype};
}

WeightSpec::Decode nf4_decoder(Weight& weight) {
  const Tensor& codes = weight.candidate.codes();
  const Shape shape = weight.subclass.sizes("shape");
  const std::int64_t size = weight.subclass.attribute("block_size").integer().value_or(0);
  const std::int64_t outer_size = weight.subclass.attribute("scaler_block_size").integer().value_or(0);
  std::uint64_t count = 1;
  const bool overflows =
      std::ranges::any_of(shape, [&](std::uint64_t length) { return __builtin_mul_overflow(count, length, &count); });
  if (shape.empty() || overflows || size < 1 || outer_size < 1)
    throw Refusal("its shape or the sizes of its blocks are unknown");
  require(codes, LENS_U8, {divide_up(count, 2)});
  weight.candidate.weight().shape = shape;
  weight.candidate.weight().scheme = "nf4";
  const integer::FourBit layout{
      .element_bytes = 1,
      .block_size = static_cast<std::uint64_t>(size),
      .absmax = weight.at("quantized_scalers").part,
      .table = floats_at(weight, "nf4"),
      .centered = integer::Centered{floats_at(weight, "quantization_factor"), floats_at(weight, "scaler_mean"),
                                    static_cast<std::uint64_t>(outer_size)}};
  const std::uint64_t blocks = divide_up(count, layout.block_size);
  require(weight.at("quantized_scalers"), LENS_I8, {blocks});
  require_count(weight.at("quantization_factor"), divide_up(blocks, static_cast<std::uint64_t>(outer_size)));
  require_count(weight.at("scaler_mean"), 1);
  require_count(weight.at("nf4"), 16);
  return layout;
}

WeightSpec::Decode mx_decoder(Weight& weight) {
  const std::string_view element = weight.subclass.attribute("elem_dtype").text();
  if (element.starts_with("fp6")) throw Refusal("its elements are FP6");
  if (element.empty()) throw Refusal("it lacks attributes that torchao 0.16 writes");
  element == "float4_e2m1fn_x2" ? use_e2m1_codes(weight, "mxfp4") : use_fp8_codes(weight);
  return microscaled(weight, LENS_F8_E8M0);
}

WeightSpec::Decode nvfp4_decoder(Weight& weight) {
  use_e2m1_codes(weight, "nvfp4");
  ScaledFloats layout = microscaled(weight, LENS_F8_E4M3);
  if (const std::optional<Taken> global = weight.find("per_tensor_scale")) {
    const Shape stack(weight.candidate.weight().shape.begin(), weight.candidate.weight().shape.end() - 2);
    layout.has_global_per_matrix = global->element_count() != 1;
    if (layout.has_global_per_matrix)
      require_count(*global, std::accumulate(stack.begin(), stack.end(), std::uint64_t{1}, std::multiplies()));
    layout.global = quantization::GlobalScale::multiplies;
    layout.global_dtype = floats_at(weight, "per_tensor_scale").dtype;
  }
  return layout;
}

}  // namespace lens::torchao
