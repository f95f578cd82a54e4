#include "uses.hpp"

#include <map>
#include <unordered_set>

#include "types.hpp"

namespace lens::onnx {
namespace {

struct Signature {
  const char* ops;
  std::string_view inputs;  // a letter of `job_letters` for each
};

// In the order of `Job`.
constexpr std::string_view job_letters = "cszkgeGbwhmvp.-";

constexpr auto signatures = std::to_array<Signature>({
    {"Conv ConvTranspose FusedConv Gemm FusedGemm Attention", ".kb"},
    {"MatMul FusedMatMul", ".k"},
    {"DeformConv", ".k.b"},
    {"LSTM GRU RNN", ".ggG---"},
    {"Gather", "e-"},
    {"EmbedLayerNormalization", "--eeewh"},
    {"BatchNormalization", ".whmv"},
    {"LayerNormalization InstanceNormalization GroupNormalization GroupNorm RMSNormalization "
     "SimplifiedLayerNormalization",
     ".wh"},
    {"SkipLayerNormalization SkipSimplifiedLayerNormalization", "..whb"},
    {"BiasGelu FastGelu", ".b"},
    {"PRelu", ".p"},
    {"DequantizeLinear", "csz"},
    {"QuantizeLinear", ".sz"},
    {"MatMulInteger ConvInteger", "cczz"},
    {"QLinearConv QLinearMatMul QLinearAdd QLinearMul", "cszcszszc"},
    {"QGemm", "cszcszcsz"},
    {"MatMulNBits", ".csz-b"},
    {"MatMulBnb4", ".cs"},
    {"GatherBlockQuantized", "c-sz"},
    {"DynamicQuantizeMatMul", ".cszb"},
    {"MatMulIntegerToFloat", "ccsszzb"},
    {"DynamicQuantizeLSTM", ".ccG----szsz"},
    {"QAttention", "ccbss-zz"},
    {"Resize Upsample Pad Clip Range", ".---"},
    {"Shape Size", "-"},
});

Job job_at(const Node& node, std::size_t input, const Stored& tensor) {
  Job job = Job::operand;
  for (const auto& [ops, inputs] : signatures) {
    if (input < inputs.size() && has_word(ops, node.op)) job = static_cast<Job>(job_letters.find(inputs[input]));
  }
  if (job <= Job::zero_point) return job;
  const bool is_floating = type_of(tensor.type).is_floating();
  // Quantizers look up the codes of an embedding, and decode them afterwards.
  if (job == Job::embedding && tensor.shape.size() == 2 && (tensor.type == 2 || tensor.type == 3)) return Job::codes;
  if (!is_floating || (job == Job::operand && count_of(tensor.shape) <= 1)) return Job::setting;
  return job == Job::embedding && tensor.shape.size() != 2 ? Job::operand : job;
}

// A stored tensor as a node sees it.
struct Value {
  std::size_t tensor;
  std::string_view name;
  bool is_transposed = false;
  bool is_reshaped = false;
};

class Tracer {
 public:
  explicit Tracer(const Model& model) : model_(model), uses_(model.tensors.size()) {
    for (std::size_t i = 0; i < model.tensors.size(); ++i) {
      const Stored& tensor = model.tensors[i];
      values_.insert({{tensor.graph, tensor.name}, {i, tensor.name}});
    }
  }

  std::vector<std::vector<Use>> trace() {
    for (const Node& node : model_.nodes) {
      if (!pass_on(node)) visit(node);
    }
    return std::move(uses_);
  }

 private:
  using Key = std::pair<std::size_t, std::string_view>;
  using Place = std::pair<std::size_t, std::size_t>;  // in `uses_`

  [[nodiscard]] const Value* find(const Node& node, std::size_t input) const {
    if (input >= node.inputs.size() || node.inputs[input].empty()) return nullptr;
    for (std::size_t graph = node.graph; graph != none; graph = model_.parents[graph]) {
      if (const auto found = values_.find({graph, node.inputs[input]}); found != values_.end()) return &found->second;
    }
    return nullptr;
  }

  // Some nodes only hand a tensor to others.
  bool pass_on(const Node& node) {
    const Value* const given = find(node, 0);
    if (given == nullptr || node.outputs.empty() ||
        !has_word("Identity Cast Transpose Reshape Unsqueeze Squeeze DequantizeLinear", node.op))
      return false;
    Value value = *given;
    if (node.op == "Identity") value.name = node.outputs.front();
    if (node.op == "Transpose" && model_.tensors[value.tensor].shape.size() == 2) {
      value.is_transposed = !value.is_transposed;
    } else if (has_word("Transpose Reshape Unsqueeze Squeeze", node.op)) {
      value.is_reshaped = true;
    }
    values_.insert({{node.graph, node.outputs.front()}, value});
    return node.op != "DequantizeLinear";
  }

  void visit(const Node& node) {
    std::optional<Place> weight = preceding_kernel(node);
    for (std::size_t input = 0; input < node.inputs.size(); ++input) {
      const Value* const value = find(node, input);
      if (value == nullptr) continue;
      const Stored& tensor = model_.tensors[value->tensor];
      Job job = job_at(node, input, tensor);
      const bool is_vector = std::ranges::count_if(tensor.shape, [](std::uint64_t n) { return n != 1; }) <= 1;
      if (node.op == "Add" && weight && job == Job::operand && is_vector) job = Job::bias;
      if (weight && (job == Job::bias || job == Job::norm_shift)) {
        Use& use = uses_[weight->first][weight->second];
        use.partner = value->tensor;
        use.partner_name = value->name;
      }
      const bool is_product = node.op.find("MatMul") != node.op.npos || node.op.ends_with("Gemm");
      const bool wants_inputs_first = is_product && input == 1 && !node.transposes_b && tensor.shape.size() == 2;
      uses_[value->tensor].push_back(
          {&node, input, job, value->name, wants_inputs_first != value->is_transposed, value->is_reshaped});
      if (job == Job::kernel || job == Job::norm_scale) weight = {value->tensor, uses_[value->tensor].size() - 1};
    }
    if (weight && node.op != "Add" && !node.outputs.empty() && node.inputs.size() == 2)
      products_.insert({{node.graph, node.outputs.front()}, *weight});
  }

  // Of the MatMul or Conv without a bias whose result this node adds something to.
  [[nodiscard]] std::optional<Place> preceding_kernel(const Node& node) const {
    if (node.op != "Add") return std::nullopt;
    for (const std::string& input : node.inputs) {
      if (const auto found = products_.find({node.graph, input}); found != products_.end()) return found->second;
    }
    return std::nullopt;
  }

  const Model& model_;
  std::vector<std::vector<Use>> uses_;
  std::map<Key, Value> values_;
  std::map<Key, Place> products_;
};

}  // namespace

std::vector<std::vector<Use>> find_uses(const Model& model) { return Tracer(model).trace(); }

Job job_of(const Stored& tensor, const std::vector<Use>& uses) {
  const bool may_be_learned = type_of(tensor.type).is_floating() && count_of(tensor.shape) > 1;
  Job job = uses.empty() && may_be_learned ? Job::operand : Job::setting;
  for (const Use& use : uses) job = std::min(job, use.job);
  return job;
}

std::vector<std::string> find_undefined(const Model& model) {
  std::unordered_set<std::string_view> known(model.inputs.begin(), model.inputs.end());
  known.insert("");
  for (const Stored& tensor : model.tensors) known.insert(tensor.name);
  for (const Node& node : model.nodes) known.insert(node.outputs.begin(), node.outputs.end());
  std::vector<std::string> undefined;
  for (const Node& node : model.nodes) {
    for (const std::string& input : node.inputs) {
      if (known.insert(input).second) undefined.push_back(input);
    }
  }
  return undefined;
}

}  // namespace lens::onnx
