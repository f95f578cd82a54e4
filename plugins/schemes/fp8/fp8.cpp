// FP8 weights with a scale for the tensor, for each channel or for each block. A plain cast needs no scheme.
#include <fmt/core.h>

#include <lens/sdk/export.hpp>

#include "lib/quantization/declarations.hpp"
#include "lib/quantization/decoding.hpp"
#include "lib/quantization/parts.hpp"
#include "lib/quantization/scaled_floats.hpp"
#include "scales.hpp"

namespace lens::quantization {
namespace {

constexpr Block default_block{128, 128};
constexpr Block mx_block{1, 32};

bool is_fp8(lens_dtype dtype) { return is_float(dtype) && traits(dtype).bytes == 1 && dtype != LENS_F8_E8M0; }

std::optional<Tensor> scale_of(const Survey& checkpoint, const Tensor& codes) {
  for (const char* suffix : {"_scale", "_scale_inv"}) {
    if (const auto scale = sibling(checkpoint, codes.name(), suffix)) return scale;
  }
  if (leaf_of(codes.name()) != "weight") return std::nullopt;
  if (const auto scale = sibling(checkpoint, prefix_of(codes.name()), "scale_weight")) return scale;
  // DeepSeek's own layout. A vector of this name would be a parameter of the layer.
  const auto scale = sibling(checkpoint, prefix_of(codes.name()), "scale");
  return scale && scale->rank() == 2 ? scale : std::nullopt;
}

// The dtype that the codes really have, or 0 if they are not FP8.
lens_dtype code_dtype(const Tensor& codes, std::string_view comfy_format) {
  const bool is_e4m3 = comfy_format == "float8_e4m3fn" || comfy_format == "mxfp8";
  const bool is_e5m2 = comfy_format == "float8_e5m2";
  if (is_fp8(codes.dtype())) return comfy_format.empty() || is_e4m3 || is_e5m2 ? codes.dtype() : 0;
  return is_e4m3 ? LENS_F8_E4M3 : is_e5m2 ? LENS_F8_E5M2 : 0;
}

std::vector<Block> declared_blocks(const Json& config) {
  std::vector<Block> blocks;
  const auto add = [&](std::int64_t rows, const Json& columns) {
    if (rows <= 0 || columns.integer().value_or(0) <= 0) return;
    const Block block{static_cast<std::uint64_t>(rows), static_cast<std::uint64_t>(columns.integer().value_or(0))};
    if (std::ranges::find(blocks, block) == blocks.end()) blocks.push_back(block);
  };
  const auto add_pair = [&](const Json& pair) {
    if (pair.members().size() == 2) add(pair.members()[0].integer().value_or(0), pair.members()[1]);
  };
  add_pair(config["weight_block_size"]);
  for (const Json& group : config["config_groups"].members()) {
    if (group["weights"]["num_bits"].integer() != 8) continue;
    add_pair(group["weights"]["block_structure"]);
    add(1, group["weights"]["group_size"]);
  }
  return blocks;
}

// Whether there is one scale for each index of the weight's first axes, or of none of them.
bool is_per_channel(const Tensor& codes, Shape scale) {
  while (!scale.empty() && scale.back() == 1) scale.pop_back();
  return scale.size() < codes.rank() && std::equal(scale.begin(), scale.end(), codes.shape().begin());
}

// One weight. Each `fit_` completes its layout, and returns why that is not possible or else nothing.
class Fp8Weight {
 public:
  Fp8Weight(const Tensor& codes, const Tensor& scale, lens_dtype dtype)
      : codes_(codes), scale_(scale), shape_(shape_of(codes)) {
    layout_.rows = shape_.end()[-2];
    layout_.columns = shape_.back();
    layout_.code_dtype = dtype;
    layout_.scale_dtype = scale.dtype();
  }

  WeightSpec describe(Declarations& declarations) {
    const std::string fault = fit(declarations);
    const char* scale_tag = scale_.element_count() == 1 ? tag::tensor_scale : tag::block_scale;
    const char* tags = layout_.scale_dtype == LENS_U8 ? record_tags : scale_tag;
    return {.name = std::string(codes_.name()),
            .scheme = is_blocked_ ? "fp8-block" : "fp8",
            .shape = shape_,
            .parts = {{codes_.index(), tag::codes, layout_.code_dtype}, {scale_.index(), tags, layout_.scale_dtype}},
            .decode = fault.empty() ? WeightSpec::Decode(layout_) : nullptr,
            .note = fault};
  }

 private:
  std::string fit(Declarations& declarations) {
    const std::string_view prefix = prefix_of(codes_.name());
    const Json& record = declarations.comfy(prefix);
    const bool is_inverse = scale_.name().ends_with("_scale_inv");
    if (scale_.dtype() == LENS_U8 && (is_inverse || record["format"].text() == "mxfp8" || fits(mx_block))) {
      layout_.scale_dtype = LENS_F8_E8M0;
    }
    if (!is_dtype(scale_.dtype())) return scale_fault(scale_, {});
    if (!is_float(layout_.scale_dtype))
      return fmt::format("its scale is {}, in an unknown encoding", scale_.dtype_name());
    if (declarations.is_comfy(prefix) && record["format"].text().empty()) return "its ComfyUI record names no format";
    if (is_rotated(record)) return "ComfyUI's convrot is not decoded for FP8";
    if (record["format"].text() == "mxfp8") return fit_swizzled();
    // A weight that is one block wide has scales that look like those of channels, but fewer.
    const bool may_be_one_block = is_inverse && scale_.element_count() == 1 && scale_.rank() == codes_.rank();
    if (may_be_one_block && fit_blocks(declarations.config(codes_)).empty()) return "";
    return is_per_channel(codes_, shape_of(scale_)) ? fit_channels() : fit_blocks(declarations.config(codes_));
  }

  [[nodiscard]] bool fits(Block block) const {
    const Shape grid = scale_shape(shape_, block);
    const Shape stored = shape_of(scale_);
    // ModelOpt keeps the axes within a block.
    return stored == grid || (grid.size() == 2 && stored == Shape{grid[0], 1, grid[1], 1});
  }

  std::string fit_channels() {
    is_blocked_ = false;
    layout_.rows = std::max<std::uint64_t>(scale_.element_count(), 1);
    layout_.columns = codes_.element_count() / layout_.rows;
    layout_.block = {1, layout_.columns};
    return "";
  }

  std::string fit_swizzled() {
    layout_.block = mx_block;
    layout_.is_swizzled = true;
    if (codes_.rank() != 2 || layout_.scale_dtype != LENS_F8_E8M0)
      return "ComfyUI's mxfp8 is a matrix with E8M0 scales";
    return scale_fault(scale_, swizzled_shape(shape_, mx_block));
  }

  // The size of a block is never worked out from the shapes, since the last one may be partial.
  std::string fit_blocks(const Json& config) {
    std::vector<Block> blocks = declared_blocks(config);
    if (blocks.empty()) blocks.push_back(default_block);
    const Block expected = blocks.front();
    std::erase_if(blocks, [&](Block block) { return !fits(block); });
    if (blocks.empty() && layout_.scale_dtype == LENS_F8_E8M0 && fits(mx_block)) blocks.push_back(mx_block);
    // Fused experts are stored [inputs, outputs], so that their channels are columns.
    if (blocks.empty() && layout_.rows > 0 && fits({layout_.rows, 1})) blocks.push_back({layout_.rows, 1});
    is_blocked_ = blocks.empty() || (blocks.front().rows > 1 && blocks.front().columns > 1);
    if (blocks.size() > 1) return "its scales fit several of the block sizes in config.json";
    if (blocks.empty()) {
      return fmt::format("{} for blocks of {} x {}; check weight_block_size in config.json",
                         scale_fault(scale_, scale_shape(shape_, expected)), expected.rows, expected.columns);
    }
    layout_.block = blocks.front();
    return "";
  }

  Tensor codes_;
  Tensor scale_;
  Shape shape_;
  ScaledFloats layout_;
  bool is_blocked_ = false;
};

// Old ComfyUI files have one such tensor, of zeros or empty, after the prefix that all their weights share.
void take_marker(const Survey& checkpoint, WeightSpec& weight) {
  std::string_view prefix = weight.name;
  while (!prefix.empty()) {
    prefix = prefix_of(prefix.substr(0, prefix.size() - 1));
    if (const auto marker = sibling(checkpoint, prefix, "scaled_fp8"))
      weight.parts.push_back({marker->index(), record_tags});
  }
}

struct Fp8 {
  static constexpr const char* id = "fp8";
  static constexpr const char* description = "FP8 with scales per tensor, channel or block (fp8-block), and MXFP8";
  static constexpr std::array tags{tag::codes,  tag::tensor_scale, tag::block_scale, tag::activation_scale,
                                   tag::packed, tag::zero_start};

  static void recognise(Survey& checkpoint) {
    Declarations declarations(checkpoint);
    for (const Tensor& codes : checkpoint.tensors()) {
      if (codes.rank() < 2 || !(is_fp8(codes.dtype()) || codes.dtype() == LENS_U8) || !checkpoint.is_free(codes))
        continue;
      const std::optional<Tensor> scale = scale_of(checkpoint, codes);
      if (!scale) continue;
      const std::string_view prefix = prefix_of(codes.name());
      const lens_dtype dtype = code_dtype(codes, declarations.comfy(prefix)["format"].text());
      if (dtype == 0) continue;
      WeightSpec weight = Fp8Weight(codes, *scale, dtype).describe(declarations);
      add_weight_companions(checkpoint, weight);
      if (scale->name().ends_with("scale_weight")) take_marker(checkpoint, weight);
      checkpoint.add(weight);
    }
  }
};

}  // namespace
}  // namespace lens::quantization

LENS_PLUGIN("fp8", "Decodes FP8 weights that have scales", lens::scheme<lens::quantization::Fp8>(),
            lens::analyzer<lens::quantization::Scales>())
