// MLX keeps each row as one stream of codes in U32 words, the lowest bits first.
#include <fmt/core.h>

#include <lens/sdk/export.hpp>

#include "lib/integer_codes/candidate.hpp"
#include "lib/quantization/declarations.hpp"
#include "lib/quantization/parts.hpp"
#include "lib/quantization/scaled_floats.hpp"

namespace lens::quantization::mlx {
namespace {

using integer::Candidate;
using integer::Refusal;
using integer::Taken;

constexpr unsigned word_bytes = 4;

Settings settings_of(const Config& config, const Tensor& codes, const Tensor& scales) {
  const auto shapes = [&] {
    return fmt::format("{} and {}", integer::description(codes), integer::description(scales));
  };
  if (config) {
    const std::string_view prefix = prefix_of(codes.name());
    const Settings declared = config.settings(prefix.substr(0, prefix.size() - 1));
    if (!is_known(declared)) throw Refusal(fmt::format("MLX's {} is not decoded", description(declared)));
    if (fits(declared, codes, scales)) return declared;
    throw Refusal(fmt::format("{}, which do not fit MLX's {}", shapes(), description(declared)));
  }
  const std::vector<Settings> found = settings_that_fit(codes, scales);
  if (found.size() == 1) return found.front();
  if (found.empty()) throw Refusal(shapes() + ", which fit no mode of MLX");
  throw Refusal(fmt::format("MLX's codes of {} and of {} bits both fit it, and no config.json says which they are",
                            found[0].bits, found[1].bits));
}

integer::Layout affine_layout(const Settings& settings, const Shape& shape, const Taken& scales,
                              const std::optional<Taken>& biases) {
  const integer::Part offsets = integer::floats_of(biases, "biases");
  if (biases) integer::require(*biases, biases->dtype(), shape_of(scales));
  return {.rows = integer::matrix_of(scales).rows,
          .columns = shape.back(),
          .bits = static_cast<unsigned>(settings.bits),
          .element_bytes = word_bytes,
          .scales = scales.part,
          .groups = scales.row_length(),
          .group_columns = static_cast<std::uint64_t>(settings.group_size),
          .zero_points = integer::ZeroPoints::none,
          .offsets = offsets};
}

ScaledFloats float_layout(const Settings& settings, const Shape& shape, const std::optional<Taken>& global) {
  ScaledFloats layout{.rows = shape.end()[-2],
                      .columns = shape.back(),
                      .block = {1, static_cast<std::uint64_t>(settings.group_size)},
                      .packing = settings.bits == 4 ? Packing::e2m1_low_first : Packing::none,
                      .code_dtype = LENS_F8_E4M3,
                      .scale_dtype = settings.mode == "nvfp4" ? LENS_F8_E4M3 : LENS_F8_E8M0,
                      .element_bytes = word_bytes};
  if (!global) return layout;
  layout.global_dtype = integer::floats_of(global, "global_scale").dtype;
  layout.has_global_per_matrix = global->element_count() != 1;
  if (layout.has_global_per_matrix) integer::require(*global, global->dtype(), {shape.begin(), shape.end() - 2});
  layout.global = GlobalScale::multiplies;
  layout.global_unit = 6 * 448;  // It is the largest magnitude, for which the largest code and scale stand.
  return layout;
}

WeightSpec::Decode decoder_of(Candidate& candidate, const Config& config, const Tensor& stored_scales) {
  const Taken scales = candidate.take(stored_scales, tag::block_scale);
  const std::optional<Taken> global = candidate.take("global_scale", tag::tensor_scale);
  const std::optional<Taken> biases = candidate.take("biases", tag::zero_start);
  const Settings settings = settings_of(config, candidate.codes(), scales);
  WeightSpec& weight = candidate.weight();
  weight.shape.back() = checked_multiply(scales.row_length(), static_cast<std::uint64_t>(settings.group_size));
  if (global && settings.mode != "nvfp4") throw Refusal("it has a global_scale, which only MLX's nvfp4 uses");
  if (settings.mode == "affine") {
    weight.scheme = integer::scheme_name(static_cast<unsigned>(settings.bits));
    return candidate.decoder_of(affine_layout(settings, weight.shape, scales, biases));
  }
  weight.scheme = settings.mode == "mxfp8" ? "fp8" : settings.mode;
  if (biases) throw Refusal("it has biases, which only MLX's affine mode uses");
  const ScaledFloats layout = float_layout(settings, weight.shape, global);
  weight.parts[scales.part.index].true_dtype = layout.scale_dtype;
  return layout;
}

struct Mlx {
  static constexpr const char* id = "mlx";
  static constexpr const char* description = "MLX's affine, mxfp4, nvfp4 and mxfp8 weights";
  static constexpr std::array tags{tag::tensor_scale, tag::block_scale, tag::activation_scale, tag::packed,
                                   tag::zero_start};

  static void recognise(Survey& checkpoint) {
    Declarations declarations(checkpoint);
    for (const Tensor& codes : checkpoint.tensors()) {
      if (codes.dtype() != LENS_U32 || codes.rank() < 2 || leaf_of(codes.name()) != "weight") continue;
      const std::optional<Tensor> scales = sibling(checkpoint, prefix_of(codes.name()), "scales");
      if (!scales || !checkpoint.is_free(codes)) continue;
      Candidate candidate(checkpoint, codes, id);
      candidate.add([&] { return decoder_of(candidate, declarations.mlx_config(codes), *scales); });
    }
  }
};

}  // namespace
}  // namespace lens::quantization::mlx

LENS_PLUGIN("mlx", "Decodes weights that MLX has quantized", lens::scheme<lens::quantization::mlx::Mlx>())
