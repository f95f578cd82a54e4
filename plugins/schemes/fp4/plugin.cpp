#include <lens/sdk/export.hpp>

#include "layouts.hpp"
#include "lib/quantization/parts.hpp"

namespace lens::quantization {
namespace {

void add_all(Survey& checkpoint, decltype(nvfp4_weight) weight_of) {
  Declarations declarations(checkpoint);
  for (const Tensor& codes : checkpoint.tensors()) {
    const bool may_be_e2m1 = codes.dtype() == LENS_U8 || codes.dtype() == LENS_I8 || is_unpacked(codes);
    if (!may_be_e2m1 || codes.rank() < 2 || !checkpoint.is_free(codes)) continue;
    std::optional<WeightSpec> weight = weight_of(checkpoint, declarations, codes);
    if (!weight) continue;
    add_weight_companions(checkpoint, *weight);
    checkpoint.add(*weight);
  }
}

struct Nvfp4 {
  static constexpr const char* id = "nvfp4";
  static constexpr const char* description = "NVFP4 as ModelOpt, compressed-tensors and ComfyUI store it";
  static constexpr std::array tags{tag::tensor_scale, tag::block_scale, tag::activation_scale, tag::packed,
                                   tag::zero_start};
  static void recognise(Survey& checkpoint) { add_all(checkpoint, nvfp4_weight); }
};

struct Mxfp4 {
  static constexpr const char* id = "mxfp4";
  static constexpr const char* description = "MXFP4 as gpt-oss, transformers, compressed-tensors and ModelOpt store it";
  static constexpr std::array tags{tag::block_scale, tag::activation_scale, tag::packed, tag::zero_start};
  static void recognise(Survey& checkpoint) { add_all(checkpoint, mxfp4_weight); }
};

}  // namespace
}  // namespace lens::quantization

LENS_PLUGIN("fp4", "Decodes NVFP4 and MXFP4 weights", lens::scheme<lens::quantization::Nvfp4>(),
            lens::scheme<lens::quantization::Mxfp4>())
