#include "origins.hpp"

#include <fmt/core.h>

#include <lens/text.hpp>
#include <map>
#include <set>

#include "lib/json_walk/json_walk.hpp"
#include "names.hpp"
#include "types.hpp"

namespace lens::onnx {
namespace {

using Texts = std::vector<std::string>;

std::string quoted_list(Texts texts) {
  for (std::string& text : texts) text = json_walk::quoted(text);
  return '[' + joined(texts, ",") + ']';
}

// For each of torch's gates, its place among ONNX's.
Shape gate_order(const Node& node) {
  if (node.op == "LSTM") return {0, 2, 3, 1};
  return node.op == "GRU" ? Shape{1, 0, 2} : Shape{0};
}

// Quantizers add to the name of the weight that they replace.
std::string_view before_quantization(std::string_view name) {
  for (const std::string_view ending : {"_quantized", "_DQ_Q4", "_Q4", "_Q8", "_Bnb4"}) {
    if (name.ends_with(ending)) return name.substr(0, name.size() - ending.size());
  }
  return name;
}

const char* kind_of(const Stored& tensor, Job job) {
  if (tensor.is_attribute) return job == Job::operand ? "table" : "setting";
  if (job == Job::scale || job == Job::zero_point) return "scale";
  if (is_torch_parameter(tensor.name) || job < Job::norm_scale) return "weight";
  if (job == Job::setting) return "setting";
  // Exporters give ones and zeros to a norm that has no parameters.
  return job == Job::operand || is_generated(tensor.name) ? "table" : "weight";
}

class Origins {
 public:
  Origins(const Model& model, const std::vector<std::vector<Use>>& uses) : model_(model), uses_(uses) {
    std::map<std::string, std::map<std::string_view, std::size_t>> stacks;
    for (const Node& node : model.nodes) {
      positions_.emplace(&node, positions_.size());
      if (!has_word("LSTM GRU RNN", node.op) || node.inputs.size() < 2) continue;
      const Texts modules = modules_of(node);
      auto& stack = stacks[modules.empty() ? "" : modules.front()];
      layers_[&node] = stack.try_emplace(node.inputs[1], stack.size()).first->second;
    }
  }

  [[nodiscard]] std::string describe(std::size_t index) const {
    const Stored& tensor = model_.tensors[index];
    const std::vector<Use>& uses = uses_[index];
    const Job job = job_of(tensor, uses);
    std::string json = fmt::format(R"({{"kind":"{}","generated":{})", kind_of(tensor, job), is_generated(tensor.name));
    if (job == Job::codes) json += R"(,"opaque":"the export stores it quantized")";
    if (tensor.is_sparse) json += R"(,"opaque":"the export stores it as a sparse tensor")";
    const auto first = std::ranges::find(uses, job, &Use::job);
    if (first != uses.end()) json += describe_use(tensor, *first) + fmt::format(R"(,"uses":{})", uses.size());

    std::set<std::string> sources;
    const auto add_name = [&](std::string_view name) {
      if (name != tensor.listed_as && !is_generated(name))
        sources.insert(fmt::format(R"({{"names":{},"by":"name"}})", quoted_list({std::string(name)})));
    };
    add_name(job == Job::codes ? before_quantization(tensor.name) : tensor.name);
    for (const Use& use : uses) {
      add_name(use.name);
      if (use.is_reshaped && use.job == Job::kernel) continue;
      if (use.job == Job::gates || use.job == Job::gate_bias) {
        add_gates(tensor, use, sources);
      } else if (const Texts names = names_by_use(use, has_own_partner(use)); !names.empty()) {
        sources.insert(fmt::format(R"({{"names":{},"by":"{}","transposed":{},"may_be_computed":{}}})",
                                   quoted_list(names), use.job == Job::operand ? "guess" : "use", use.is_transposed,
                                   may_be_computed(tensor, use)));
      }
    }
    return json + R"(,"sources":[)" + joined(Texts(sources.begin(), sources.end()), ",") + "]}";
  }

 private:
  // Equal biases are stored once, and the name of that one says nothing of the other layers.
  [[nodiscard]] bool has_own_partner(const Use& use) const {
    return use.partner != none &&
           (uses_[use.partner].size() == 1 || use.partner_name != model_.tensors[use.partner].name);
  }

  // A parameter keeps its name unless the exporter did something to it. For these operators that is a known step.
  static bool may_be_computed(const Stored& tensor, const Use& use) {
    const bool is_numbered = tensor.name.find_first_not_of("0123456789") == std::string::npos;
    return is_generated(tensor.name) && !is_numbered && !has_word("MatMul PRelu", use.node->op) && !use.is_transposed;
  }

  [[nodiscard]] std::string describe_use(const Stored& tensor, const Use& use) const {
    const Node& node = *use.node;
    std::string json = fmt::format(R"(,"position":{},"transposed":{})", positions_.at(&node), use.is_transposed);
    if (const Texts modules = modules_of(node); !modules.empty())
      json += R"(,"module":)" + json_walk::quoted(modules.back());
    if (use.partner != none) json += R"(,"bias":)" + json_walk::quoted(model_.tensors[use.partner].listed_as);
    if (use.job != Job::kernel) return json;
    const bool is_renamed = tensor.name.starts_with("onnx::Conv") && use.partner_name.starts_with("onnx::Conv");
    const char* const folds = is_renamed || stands_for_batch_norm(node) ? "yes" : "maybe";
    return json + fmt::format(R"(,"holds_norm":"{}")", folds);
  }

  // W and R are [directions, gates * hidden, inputs]. B is [directions, 2 * gates * hidden], with W's half first.
  void add_gates(const Stored& tensor, const Use& use, std::set<std::string>& sources) const {
    const auto layer = layers_.find(use.node);
    const bool is_bias = use.job == Job::gate_bias;
    const Shape& shape = tensor.shape;
    const Shape order = gate_order(*use.node);
    const std::uint64_t halves = is_bias ? 2 : 1;
    if (layer == layers_.end() || use.is_reshaped || shape.size() != (is_bias ? 2 : 3) || shape[0] > 2 ||
        shape[1] % (halves * order.size()) != 0)
      return;
    const Shape whole = is_bias ? Shape{shape[1] / 2} : Shape{shape[1], shape[2]};
    const std::uint64_t gate_elements = count_of(whole) / order.size();
    Texts modules = modules_of(*use.node);
    if (modules.empty()) modules.emplace_back();
    for (std::uint64_t part = 0; part < shape[0] * halves; ++part) {
      const bool is_recurrent = is_bias ? part % 2 == 1 : use.input == 2;
      const std::string cell = fmt::format("{}_{}", is_bias ? "bias" : "weight", is_recurrent ? "hh" : "ih");
      const std::string leaf = fmt::format("{}_l{}{}", cell, layer->second, part >= halves ? "_reverse" : "");
      Texts names;
      for (const std::string& module : modules) names.insert(names.end(), {dotted(module, leaf), dotted(module, cell)});
      Shape bands;
      for (const std::uint64_t gate : order) bands.push_back((part * order.size() + gate) * gate_elements);
      sources.insert(fmt::format(R"({{"names":{},"by":"use","shape":{},"bands":{}}})", quoted_list(names),
                                 bracketed(whole), bracketed(bands)));
    }
  }

  const Model& model_;
  const std::vector<std::vector<Use>>& uses_;
  std::map<const Node*, std::size_t> positions_;
  std::map<const Node*, std::size_t> layers_;  // of a recurrent node, within its module
};

}  // namespace

std::string describe_origins(const Model& model, const std::vector<std::vector<Use>>& uses) {
  const Origins origins(model, uses);
  std::string json = "{";
  for (std::size_t i = 0; i < uses.size(); ++i)
    json +=
        fmt::format("{}{}:{}", i > 0 ? "," : "", json_walk::quoted(model.tensors[i].listed_as), origins.describe(i));
  return json + '}';
}

}  // namespace lens::onnx
