#include <lens/sdk/export.hpp>

#include "lib/quantization/parts.hpp"
#include "recognisers.hpp"

namespace lens::integer {
namespace {

std::vector<Tensor> free_tensors(const Survey& checkpoint, std::string_view leaf,
                                 std::initializer_list<lens_dtype> dtypes) {
  std::vector<Tensor> found;
  for (const Tensor& tensor : checkpoint.tensors()) {
    const bool has_dtype = std::find(dtypes.begin(), dtypes.end(), tensor.dtype()) != dtypes.end();
    if (has_dtype && leaf_of(tensor.name()) == leaf && checkpoint.is_free(tensor)) found.push_back(tensor);
  }
  return found;
}

struct Integer {
  static constexpr const char* id = "integer";
  static constexpr const char* description =
      "INT4, INT8 and other widths: GPTQ, AWQ, compressed-tensors, ModelOpt and ComfyUI";
  // Before the float schemes, which know some of these names too.
  static constexpr int order = -1;
  static constexpr std::array tags{tag::tensor_scale, tag::block_scale, tag::activation_scale, tag::packed,
                                   tag::zero_start,   tag::rescaled,    tag::rotated};

  static void recognise(Survey& checkpoint) {
    if (std::ranges::all_of(checkpoint.tensors(), &Tensor::is_floating)) return;
    Declarations declarations(checkpoint);
    recognise_qweights(checkpoint, declarations,
                       free_tensors(checkpoint, "qweight", {LENS_I32, LENS_I16, LENS_I64, LENS_I8, LENS_U8}));
    recognise_marlin(checkpoint, free_tensors(checkpoint, "B", {LENS_I32}));
    recognise_packed(checkpoint, declarations, free_tensors(checkpoint, "weight_packed", {LENS_I32}));
    recognise_bytes(checkpoint, declarations, free_tensors(checkpoint, "weight", {LENS_I8, LENS_U8}));
  }
};

}  // namespace
}  // namespace lens::integer

LENS_PLUGIN("integer", "Decodes weights that are quantized to integers", lens::scheme<lens::integer::Integer>())
