#include "classes.hpp"

#include <fmt/core.h>

#include "lib/json_walk/json_walk.hpp"
#include "names.hpp"
#include "types.hpp"

namespace lens::onnx {
namespace {

struct Label {
  const char* bucket;
  const char* component = component::other;
  std::string tags = {};
};

Label label_of(const Stored& tensor, Job job, const std::vector<Use>& uses) {
  const std::string table = fmt::format("{} {}", tag::mask, tag::sentinel);
  if (tensor.is_sparse) return {bucket::other};
  switch (job) {
    case Job::codes: return {bucket::buffer, component::other, fmt::format("{} {}", tag::mask, tag::codes)};
    case Job::scale: return {bucket::quant_scale};
    case Job::zero_point: return {bucket::buffer, component::other, tag::mask};
    case Job::kernel: {
      const bool is_conv = uses.front().node->op.find("Conv") != std::string::npos;
      return {bucket::kernel, is_conv ? component::conv : component::other, tag::unknown_kind};
    }
    case Job::gates: return {bucket::kernel};
    case Job::embedding: return {bucket::embedding, component::embedding, tag::unknown_kind};
    case Job::gate_bias:
    case Job::bias: return {bucket::bias};
    case Job::norm_scale: return {bucket::norm_scale, component::norm, tag::zero_start};
    case Job::norm_shift: return {bucket::norm_shift, component::norm};
    case Job::mean: return {bucket::buffer, component::norm};
    case Job::variance: return {bucket::buffer, component::norm, tag::variance};
    case Job::slope: return {bucket::other};
    case Job::operand: return {bucket::buffer, component::other, table};
    case Job::setting: break;
  }
  // A graph may fill in NaN, or test for it. It does not compute with it.
  const auto computes = [](const Use& use) { return has_word("Add Sub Mul Div Pow", use.node->op); };
  const bool may_be_nan =
      count_of(tensor.shape) == 1 && is_generated(tensor.name) && std::ranges::none_of(uses, computes);
  return {bucket::buffer, component::other, may_be_nan ? table + ' ' + tag::missing_values : table};
}

// Empty if its own name says enough.
std::string class_of(const Stored& tensor, const std::vector<Use>& uses) {
  const Job job = job_of(tensor, uses);
  const bool is_plain = job > Job::zero_point && !tensor.is_sparse && !tensor.is_attribute;
  const bool is_unnamed = is_generated(tensor.name);
  // What an exporter has computed is named after its operator, such as "where" or "zeros".
  const bool has_a_path = !is_unnamed && tensor.name.find('.') != std::string::npos;
  if (is_plain && (is_torch_parameter(tensor.name) || (job == Job::operand && has_a_path))) return {};
  if (is_plain && job == Job::kernel && is_unnamed && uses.front().node->op == "MatMul" && uses.front().is_transposed) {
    const std::vector<std::string> names = names_by_use(uses.front(), true);
    // Without a bias or a place in a stack it may as well be a table, such as a bank of filters.
    if (!names.empty() &&
        (uses.front().partner != none || names.front().find_first_of("0123456789") != std::string::npos))
      return fmt::format(R"({{"like":{},"tags":"{}"}})", json_walk::quoted(names.front()), tag::unnamed);
  }
  Label label = label_of(tensor, job, uses);
  if (is_unnamed) label.tags.append(label.tags.empty() ? "" : " ").append(tag::unnamed);
  return fmt::format(R"({{"bucket":"{}","component":"{}","tags":"{}"}})", label.bucket, label.component, label.tags);
}

}  // namespace

std::string describe_classes(const Model& model, const std::vector<std::vector<Use>>& uses) {
  std::string json = "{";
  for (std::size_t i = 0; i < uses.size(); ++i) {
    const std::string found = class_of(model.tensors[i], uses[i]);
    if (found.empty()) continue;
    json += fmt::format("{}{}:{}", json.size() > 1 ? "," : "", json_walk::quoted(model.tensors[i].listed_as), found);
  }
  return json + '}';
}

}  // namespace lens::onnx
