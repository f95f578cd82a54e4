// NVFP4: an E4M3 scale for each 16 values, and one more for the tensor.
#include <fmt/core.h>

#include "layouts.hpp"
#include "lib/quantization/decoding.hpp"
#include "lib/quantization/parts.hpp"

namespace lens::quantization {
namespace {

constexpr std::uint64_t nvfp4_group = 16;

enum class Writer { modelopt, compressed_tensors, comfy };

struct Stored {
  Writer writer;
  Tensor codes;
  std::optional<Tensor> scale;
  std::optional<Tensor> global;
};

// Fused experts have "down_proj_weight_scale" where a layer has "weight_scale".
std::optional<Tensor> part_of(const Survey& checkpoint, const std::string& name, const std::string& suffix) {
  const std::optional<Tensor> part = sibling(checkpoint, name, suffix);
  return part ? part : sibling(checkpoint, name, "_weight" + suffix);
}

bool may_be_e4m3(const Tensor& scale) {
  return scale.dtype() == LENS_F8_E4M3 || scale.dtype() == LENS_U8 || !is_dtype(scale.dtype());
}

bool looks_like_nvfp4(const Stored& stored) {
  if (stored.global) return !stored.scale || may_be_e4m3(*stored.scale);
  return stored.scale && stored.scale->dtype() == LENS_F8_E4M3;
}

bool has_global_per_matrix(const Stored& stored) {
  return stored.global && stored.codes.rank() == 3 && stored.global->rank() >= 1 &&
         stored.global->shape()[0] == stored.codes.shape()[0] &&
         stored.global->element_count() == stored.codes.shape()[0];
}

std::string comfy_fault(const Tensor& scale, const Shape& shape, const Json& record) {
  if (record["format"].text().empty()) return "its ComfyUI record names no format";
  if (is_rotated(record)) return "ComfyUI's convrot is not decoded for NVFP4";
  if (shape.size() != 2) return "ComfyUI's NVFP4 is decoded only for matrices";
  return scale_fault(scale, swizzled_shape(shape, {1, nvfp4_group}));
}

// ComfyUI has ModelOpt's names, so any sign of it without its record leaves the order of the nibbles open.
std::string modelopt_fault(const Tensor& scale, const Shape& shape, std::string_view algorithm) {
  if (algorithm.find("SVDQUANT") != std::string_view::npos || algorithm.starts_with("W4A8_NVFP4")) {
    return fmt::format("ModelOpt's {} is not decoded", algorithm);
  }
  std::string fault = scale_fault(scale, scale_shape(shape, {1, nvfp4_group}));
  const bool is_padded = !fault.empty() && shape_of(scale) == swizzled_shape(shape, {1, nvfp4_group});
  if (algorithm.empty() && (is_padded || scale.dtype() == LENS_U8)) {
    return "its scales are stored as ComfyUI stores them, but nothing says whether this is ComfyUI's NVFP4 or "
           "ModelOpt's";
  }
  return fault;
}

std::string fault_of(const Stored& stored, const Shape& shape, Declarations& declarations) {
  if (!stored.scale) return "its block scales are missing";
  if (!stored.global) return "its global scale is missing";
  if (!may_be_e4m3(*stored.scale)) return fmt::format("its scales are {}, not F8_E4M3", stored.scale->dtype_name());
  if (!is_float(stored.global->dtype()) || (stored.global->element_count() != 1 && !has_global_per_matrix(stored))) {
    return "its global scale is not one number for each matrix";
  }
  if (stored.writer == Writer::compressed_tensors)
    return scale_fault(*stored.scale, scale_shape(shape, {1, nvfp4_group}));
  if (stored.writer == Writer::modelopt) {
    return modelopt_fault(*stored.scale, shape, declarations.modelopt_algorithm(stored.codes));
  }
  if (is_unpacked(stored.codes)) return "ComfyUI's NVFP4 is decoded only from bytes";
  return comfy_fault(*stored.scale, shape, declarations.comfy(prefix_of(stored.codes.name())));
}

ScaledFloats layout_of(const Stored& stored, const Shape& shape, lens_dtype global_dtype) {
  ScaledFloats layout = e2m1_layout(stored.codes, shape, nvfp4_group, LENS_F8_E4M3);
  layout.global_dtype = global_dtype;
  layout.global = stored.writer == Writer::compressed_tensors ? GlobalScale::divides : GlobalScale::multiplies;
  layout.has_global_per_matrix = has_global_per_matrix(stored);
  if (stored.writer == Writer::comfy) {
    layout.packing = Packing::e2m1_high_first;
    layout.is_swizzled = true;
  }
  return layout;
}

}  // namespace

std::optional<WeightSpec> nvfp4_weight(const Survey& checkpoint, Declarations& declarations, const Tensor& codes) {
  if (codes.dtype() == LENS_I8) return std::nullopt;
  const std::string name = without_suffix(codes.name(), "_packed");
  const bool is_compressed = name != codes.name();
  Stored stored{is_compressed ? Writer::compressed_tensors : Writer::modelopt, codes,
                part_of(checkpoint, name, "_scale"),
                part_of(checkpoint, name, is_compressed ? "_global_scale" : "_scale_2")};
  if (!stored.scale && !stored.global) return std::nullopt;
  if (!is_compressed && declarations.is_comfy(prefix_of(name))) stored.writer = Writer::comfy;
  const std::string_view format =
      stored.writer == Writer::comfy ? declarations.comfy(prefix_of(name))["format"].text() : "";
  if (format.empty() ? !looks_like_nvfp4(stored) : format != "nvfp4") return std::nullopt;

  WeightSpec weight{name, "nvfp4", unpacked_shape(codes), {{codes.index()}}};
  weight.flags = LENS_WEIGHT_PACKED;
  weight.note = fault_of(stored, weight.shape, declarations);
  if (stored.scale) {
    const lens_dtype true_dtype = stored.scale->dtype() == LENS_U8 ? LENS_F8_E4M3 : 0;
    weight.parts.push_back({stored.scale->index(), tag::block_scale, true_dtype});
  }
  if (stored.global) {
    weight.parts.push_back({stored.global->index(), tag::tensor_scale});
    if (weight.note.empty()) weight.decode = layout_of(stored, weight.shape, stored.global->dtype());
  }
  return weight;
}

}  // namespace lens::quantization
