#include "weights.hpp"

#include <unordered_map>

#include "lib/numbering/numbering.hpp"
#include "lib/quantization/parts.hpp"

namespace lens::quantization {
namespace {

struct PartNames {
  std::string_view noun;
  std::string_view leaves;
};

// In the order of `Part`.
constexpr std::array<PartNames, part_count> part_names{{
    {"scales",
     "weight_scale weight_scale_inv scales scale scale_weight qscale_weight SCB weight.absmax _weight_scale "
     "weight._scale"},
    {"global scale", "weight_scale_2 weight_global_scale"},
    {"zero points", "qzeros weight_zero_point weight_zeros biases zero _weight_zero_point"},
    {"group index (g_idx)", "g_idx weight_g_idx"},
    {"weight_shape", "weight_shape"},
    {"quant_map", "weight.quant_map"},
    {"nested_absmax", "weight.nested_absmax"},
    {"nested_quant_map", "weight.nested_quant_map"},
    {"quant_state", "weight.quant_state.bitsandbytes__nf4 weight.quant_state.bitsandbytes__fp4"},
    {"weight_format", "weight_format"},
    {"input scale", "input_scale input_global_scale activation_scale act_scale scale_input qscale_act"},
    {"comfy_quant", "comfy_quant"},
    {"", "bias k_scale v_scale output_scale pre_quant_scale input_zero_point output_zero_point"},
}};

constexpr std::string_view code_leaves =
    "qweight weight_packed blocks q_weight trellis W_q Qidxs _weight_qdata weight._data";
constexpr std::size_t max_leaf_bytes = 128;

std::optional<Part> part_called(std::string_view leaf) {
  for (std::size_t i = 0; i < part_count; ++i) {
    if (has_word(part_names.at(i).leaves, leaf)) return static_cast<Part>(i);
  }
  return std::nullopt;
}

// Of "a.b.weight" and of "a.b.weight.absmax", the module is "a.b".
std::pair<std::string_view, std::string_view> module_and_leaf(std::string_view name) {
  const std::size_t inner = name.rfind(".weight.");
  const std::size_t dot = inner != std::string_view::npos ? inner : name.rfind('.');
  if (dot == std::string_view::npos) return {{}, name};
  return {name.substr(0, dot), name.substr(dot + 1)};
}

bool is_mx_blocks(const Member& codes) {
  return codes.name().ends_with("blocks") && codes.dtype() == LENS_U8 && codes.rank() >= 3 && codes.row_length() == 16;
}

class Grouper {
 public:
  explicit Grouper(const std::vector<Member>& members) : members_(members) {}

  // False if the tensor is something else.
  bool add_values(const Member& tensor) {
    auto [module, leaf] = module_and_leaf(tensor.name());
    const bool is_fused = leaf != "weight" && !has_word(code_leaves, leaf);
    if (is_fused) {
      const bool is_stack = tensor.rank() == 3 && tensor.bucket() == bucket::kernel;
      if (!(may_be_codes(tensor) || is_stack || tensor.is_lost()) || part_called(leaf)) return false;
      if (leaf.find("scale") != std::string_view::npos || leaf.find('.') != std::string_view::npos) return false;
      if (!module.empty()) at(module, tensor).has_unknown_part = true;
      module = tensor.name().substr(0, tensor.name().size() - (leaf.ends_with("_blocks") ? 7 : 0));
    }
    Weight& weight = at(module, tensor);
    weight.has_unknown_part |= weight.values != nullptr;
    weight.values = &tensor;
    weight.is_fused = is_fused;
    weight.joined = tensor.part_of() < members_.size() ? &members_[tensor.part_of()] : nullptr;
    return true;
  }

  void add_part(const Member& tensor) {
    const auto [module, leaf] = module_and_leaf(tensor.name());
    // Beside a plain cast, a vector called "scale" is a parameter of the layer.
    const bool is_parameter = leaf == "scale" && tensor.rank() < 2 && !tensor.is_lost();
    const std::optional<Part> part = is_parameter ? std::nullopt : part_called(leaf);
    attach(module, tensor, part);
    if (!part && leaf.size() <= max_leaf_bytes) add_fused_part(tensor, leaf);
  }

  std::vector<Weight> take() { return std::move(weights_); }

 private:
  Weight& at(std::string_view module, const Member& tensor) {
    const auto [place, is_new] = places_.try_emplace(module, weights_.size());
    if (is_new) weights_.push_back({.module = module, .first = &tensor});
    Weight& weight = weights_[place->second];
    weight.has_lost_part |= tensor.is_lost();
    return weight;
  }

  void attach(std::string_view module, const Member& tensor, std::optional<Part> part) {
    Weight& weight = at(module, tensor);
    weight.has_unknown_part |= !part;
    if (part) weight.parts.at(static_cast<std::size_t>(*part)) = &tensor;
  }

  // Such as "down_proj_scale_inv".
  void add_fused_part(const Member& tensor, std::string_view leaf) {
    for (std::size_t i = leaf.size(); i-- > 1;) {
      if (leaf[i] != '_' && leaf[i] != '.') continue;
      const std::string_view module = tensor.name().substr(0, tensor.name().size() - leaf.size() + i);
      const std::string rest(leaf.substr(i + 1));
      const bool is_stack_of_scales = tensor.rank() == 3 && has_word("scales scale_inv", rest);
      if (!places_.contains(module) && !is_stack_of_scales) continue;
      attach(module, tensor, part_called(rest) ? part_called(rest) : part_called("weight_" + rest));
      at(module, tensor).is_fused = true;
      return;
    }
  }

  const std::vector<Member>& members_;
  std::vector<Weight> weights_;
  std::unordered_map<std::string_view, std::size_t> places_;
};

}  // namespace

std::string_view noun_of(Part part) { return part_names.at(static_cast<std::size_t>(part)).noun; }

bool may_be_codes(const Member& tensor) {
  if (tensor.rank() < 2 || tensor.element_count() == 0) return false;
  if (tensor.dtype_name() == "F4" || tensor.dtype_name().starts_with("F8_")) return true;
  return has_word("I8 U8 I16 U16 I32 U32", tensor.dtype_name());
}

std::string Weight::name() const {
  return std::string(module) + (is_fused ? "" : module.empty() ? "weight" : ".weight");
}

// "w1" and "w2" stay apart.
std::string Weight::role() const {
  std::string role;
  for (const char letter : module) {
    const bool starts_segment = role.empty() || role.back() == '.' || role.back() == '_';
    if (!numbering::is_digit(letter) || !starts_segment) role += letter;
  }
  return role;
}

bool Weight::is_selected() const {
  const Member& stored = values != nullptr ? *values : *first;
  const Member& whole = joined != nullptr ? *joined : stored;
  return (stored.is_included() || whole.is_included()) && !stored.is_excluded() && !whole.is_excluded();
}

bool Weight::is_plain() const {
  return values != nullptr && has_word("F64 F32 F16 BF16", values->dtype_name()) && joined == nullptr &&
         (*this)[Part::scale] == nullptr && !shows_codes();
}

bool Weight::shows_codes() const {
  if (values == nullptr) return false;
  if ((*this)[Part::state] != nullptr || (*this)[Part::code_table] != nullptr) return true;
  if (!may_be_codes(*values)) return false;
  const auto is_there = [](const Member* part) { return part != nullptr; };
  return has_word("qweight weight_packed", leaf_of(values->name())) || is_mx_blocks(*values) ||
         std::any_of(parts.begin(), parts.begin() + static_cast<int>(Part::format) + 1, is_there);
}

std::string_view Weight::layout() const {
  if (values == nullptr || has_unknown_part) return "";
  const Member* scale = (*this)[Part::scale];
  const std::string_view scale_leaf = scale != nullptr ? leaf_of(scale->name()) : "";
  if ((*this)[Part::state] != nullptr || (*this)[Part::code_table] != nullptr || scale_leaf == "absmax")
    return "bitsandbytes-4bit";
  const std::string_view leaf = leaf_of(values->name());
  const std::string_view dtype = values->dtype_name();
  if (!may_be_codes(*values)) return "";
  if (is_mx_blocks(*values)) return "mxfp4-blocks";
  if (dtype == "I32") return leaf == "qweight" ? "qweight" : leaf == "weight_packed" ? "packed-int" : "";
  if (!is_fused && !has_word("weight weight_packed", leaf)) return "";
  if (dtype.starts_with("F8_")) return "fp8";
  if (scale_leaf == "SCB" || (*this)[Part::format] != nullptr) return "bitsandbytes-8bit";
  if (scale == nullptr || !has_word("U8 I8 F4", dtype)) return "";
  if (scale->dtype_name() == "F8_E4M3") return dtype == "I8" ? "" : "nvfp4";
  if (has_word("U8 F8_E8M0", scale->dtype_name())) return (*this)[Part::global_scale] != nullptr ? "nvfp4" : "mxfp4";
  const std::string_view scheme = joined != nullptr ? joined->scheme() : "";
  if (!scheme.starts_with("int")) return "";
  return dtype == "I8" ? "int8" : "int4";
}

std::vector<Weight> weights_of(const std::vector<Member>& members) {
  std::vector<bool> is_joined(members.size());
  for (const Member& member : members) {
    if (member.part_of() < members.size()) is_joined[member.part_of()] = true;
  }
  Grouper grouper(members);
  std::vector<const Member*> parts;
  for (std::size_t i = 0; i < members.size(); ++i) {
    const Member& tensor = members[i];
    if (is_joined[i] || tensor.is_side() || tensor.bucket() == bucket::optimizer) continue;
    if (!grouper.add_values(tensor)) parts.push_back(&tensor);
  }
  for (const Member* part : parts) grouper.add_part(*part);
  return grouper.take();
}

}  // namespace lens::quantization
