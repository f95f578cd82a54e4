#include <lens/sdk/export.hpp>

#include "lib/quantization/parts.hpp"
#include "recognisers.hpp"

namespace lens::integer {
namespace {

std::vector<Tensor> free_tensors(const Survey& survey, std::string_view leaf,
                                 std::initializer_list<lens_dtype> dtypes) {
  std::vector<Tensor> found;
  for (const Tensor& tensor : survey.tensors()) {
    const bool has_dtype = std::find(dtypes.begin(), dtypes.end(), tensor.dtype()) != dtypes.end();
    if (has_dtype && quantization::leaf_of(tensor.name()) == leaf && survey.is_free(tensor)) found.push_back(tensor);
  }
  return found;
}

struct Integer {
  static constexpr const char* id = "integer";
  static constexpr const char* description =
      "INT4, INT8 and other widths: GPTQ, AWQ, compressed-tensors, ModelOpt and ComfyUI";
  // Before the float schemes, which know some of these names too.
  static constexpr int order = -1;

  static void recognise(Survey& survey) {
    Declarations declarations(survey);
    recognise_qweights(survey, declarations,
                       free_tensors(survey, "qweight", {LENS_I32, LENS_I16, LENS_I64, LENS_I8, LENS_U8}));
    recognise_marlin(survey, free_tensors(survey, "B", {LENS_I32}));
    recognise_packed(survey, declarations, free_tensors(survey, "weight_packed", {LENS_I32}));
    recognise_bytes(survey, declarations, free_tensors(survey, "weight", {LENS_I8, LENS_U8}));
  }
};

}  // namespace
}  // namespace lens::integer

LENS_PLUGIN("integer", "Decodes weights that are quantized to integers", lens::scheme<lens::integer::Integer>())
