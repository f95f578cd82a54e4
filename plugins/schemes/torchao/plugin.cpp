// torchao's tensor subclasses, as torch.save pickles them and as transformers flattens them for safetensors.
#include <fmt/core.h>

#include <lens/sdk/export.hpp>
#include <set>

#include "layouts.hpp"
#include "lib/quantization/decoding.hpp"
#include "lib/quantization/parts.hpp"

namespace lens::torchao {
namespace {

struct KnownClass {
  std::string_view name;  // with the classes inside it
  WeightSpec::Decode (*decoder)(Weight&);
};

constexpr std::array<KnownClass, 12> known_classes{{
    {"Int8Tensor", int8_decoder},
    {"IntxUnpackedToInt8Tensor", int8_decoder},
    {"Int4Tensor", int4_decoder},
    {"Int4OpaqueTensor", cpu_int4_decoder},
    {"Float8Tensor", float8_decoder},
    {"NF4Tensor", nf4_decoder},
    {"MXTensor", mx_decoder},
    {"NVFP4Tensor", nvfp4_decoder},
    {"AffineQuantizedTensor of PlainAQTTensorImpl", int8_decoder},
    {"AffineQuantizedTensor of QDQTensorImpl", int8_decoder},
    {"AffineQuantizedTensor of Int4CPUAQTTensorImpl", cpu_int4_decoder},
    {"AffineQuantizedTensor of Float8AQTTensorImpl", float8_decoder},
}};

// These wrap a weight to say what is done to the layer's input.
constexpr std::string_view input_wrappers =
    "LinearActivationQuantizedTensor WeightTensorWithLinearActivationQuantizationMetadata "
    "WeightTensorWithLinearActivationScaleMetadata";
constexpr std::string_view code_names = "qdata int_data float8_data quantized_data packed_weight";

std::string class_of(const Subclass& subclass) {
  constexpr std::size_t max_name_bytes = 80;
  std::vector<std::string> names;
  for (const Json& record : subclass.records) {
    const std::string_view name = record["_type"].text();
    if (!has_word(input_wrappers, name)) names.emplace_back(name.substr(0, max_name_bytes));
  }
  return names.empty() ? "tensor" : joined(names, " of ");
}

// Low-bit optimizer state, and the wrappers that keep a weight in full precision while it is trained in fewer bits.
bool is_no_quantized_weight(const Subclass& subclass) {
  if (class_of(subclass).starts_with("OptimState")) return true;
  const Tensor& first = subclass.stored.front().second;
  return quantization::is_float(first.dtype()) && traits(first.dtype()).bytes > 1 &&
         !has_word(code_names, leaf_of(subclass.stored.front().first)) &&
         quantization::shape_of(first) == subclass.sizes("shape");
}

const char* tags_of(std::string_view leaf, const Tensor& tensor, bool is_of_input) {
  const bool is_float = quantization::is_float(tensor.dtype());
  if (is_of_input) return is_float && leaf.ends_with("scale") ? tag::activation_scale : quantization::record_tags;
  if (leaf == "per_tensor_scale") return tag::tensor_scale;
  if (leaf == "scale") return tensor.element_count() == 1 ? tag::tensor_scale : tag::block_scale;
  return is_float && has_word("zero_point scale_and_zero", leaf) ? tag::zero_start : quantization::record_tags;
}

// Decoders expect the codes first, then the scales, then the global scale. Of an unknown class, the largest part is
// taken for the codes.
void sort_parts(Subclass& subclass) {
  std::ranges::stable_sort(subclass.stored, std::greater(), [](const auto& part) {
    const std::string_view leaf = leaf_of(part.first);
    const int rank = has_word(code_names, leaf) ? 3 : leaf == "scale" ? 2 : leaf == "per_tensor_scale" ? 1 : 0;
    return std::pair(rank, std::ranges::count(part.first, '.'));
  });
  const auto elements = [](const auto& part) { return part.second.element_count(); };
  if (!has_word(code_names, leaf_of(subclass.stored.front().first)))
    std::iter_swap(subclass.stored.begin(), std::ranges::max_element(subclass.stored, {}, elements));
}

void take_parts(Weight& weight) {
  const auto& stored = weight.subclass.stored;
  const bool wraps_factors = std::ranges::any_of(weight.subclass.records, [](const Json& record) {
    return record["_type"].text() == "WeightTensorWithLinearActivationScaleMetadata";
  });
  for (const auto& [path, tensor] : std::span(stored).subspan(1)) {
    const std::string_view leaf = leaf_of(path);
    const bool is_of_input = leaf.starts_with("act_") || prefix_of(path) != prefix_of(stored.front().first);
    const Taken taken = weight.candidate.take(tensor, tags_of(leaf, tensor, is_of_input));
    if (!is_of_input) weight.parts.emplace(leaf, taken);
  }
  if (wraps_factors || std::ranges::any_of(stored, [](const auto& part) { return part.first == "act_pre_scale"; }))
    weight.candidate.declare(
        tag::rescaled, "its input is rescaled (AWQ or SmoothQuant), so its columns differ from the base's by design");
}

WeightSpec::Decode decoder_of(Weight& weight) {
  const Subclass& subclass = weight.subclass;
  const std::string name = class_of(subclass);
  const auto* known = std::ranges::find(known_classes, name, &KnownClass::name);
  try {
    if (subclass.records.empty()) throw Refusal("the file's metadata does not describe it");
    if (known == known_classes.end()) throw Refusal("lens does not know its layout");
    if (!subclass.absent.empty()) throw Refusal(fmt::format("its {} is missing", subclass.absent.front()));
    return known->decoder(weight);
  } catch (const Refusal& refusal) {
    throw Refusal(fmt::format("it is torchao's {}, and {}", name, refusal.what()));
  }
}

// No layout stores a value in less than a bit of its largest part.
bool is_plausible(const Shape& shape, const Tensor& codes) {
  double count = 1;
  for (const std::uint64_t length : shape) count *= static_cast<double>(length);
  return !shape.empty() && count <= std::min(64 * static_cast<double>(codes.element_count()), 0x1p56);
}

void add(Survey& checkpoint, const Subclass& subclass) {
  const Tensor& codes = subclass.stored.front().second;
  integer::Candidate candidate(checkpoint, codes, "torchao");
  WeightSpec& spec = candidate.weight();
  spec.name = subclass.name.empty() ? "tensor" : subclass.name;
  Weight weight{subclass, candidate};
  take_parts(weight);
  try {
    spec.decode = decoder_of(weight);
  } catch (const Refusal& refusal) {
    spec.note = refusal.what();
    if (const Shape shape = subclass.sizes("shape"); is_plausible(shape, codes)) spec.shape = shape;
    // Its stored tensors say too little for a pass. A part that is lost or absent is damage, and has its own finding.
    const bool has_lost_part =
        std::ranges::any_of(subclass.stored, [](const auto& part) { return part.second.dtype_name().empty(); });
    if (!has_lost_part && (subclass.absent.empty() || subclass.is_pickled))
      checkpoint.add(
          Finding{.rule = rule_id::unread_tensor, .message = spec.note, .tensors = {std::string(codes.name())}});
  }
  checkpoint.add(spec);
}

struct Torchao {
  static constexpr const char* id = "torchao";
  static constexpr const char* description = "torchao's quantized tensors, in torch.save files and in safetensors";
  // Before the schemes that go by names alone.
  static constexpr int order = -2;
  static constexpr std::array tags{tag::codes,  tag::tensor_scale, tag::block_scale, tag::activation_scale,
                                   tag::packed, tag::zero_start,   tag::rescaled};

  static void recognise(Survey& checkpoint) {
    for (Subclass& subclass : subclasses_in(checkpoint)) {
      std::set<std::uint64_t> seen;
      std::erase_if(subclass.stored, [&](const auto& part) {
        return !checkpoint.is_free(part.second) || !seen.insert(part.second.index()).second;
      });
      if (subclass.stored.empty() || is_no_quantized_weight(subclass)) continue;
      sort_parts(subclass);
      add(checkpoint, subclass);
    }
  }
};

}  // namespace
}  // namespace lens::torchao

LENS_PLUGIN("torchao", "Decodes weights that torchao has quantized", lens::scheme<lens::torchao::Torchao>())
