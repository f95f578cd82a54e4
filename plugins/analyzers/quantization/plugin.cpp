// Holds quantized weights against their declaration and against their siblings. Reads no weights.
#include <fmt/core.h>

#include <atomic>
#include <lens/sdk/export.hpp>
#include <lens/text.hpp>
#include <set>

#include "declared.hpp"
#include "lib/file_names/file_names.hpp"
#include "lib/subclasses/subclasses.hpp"
#include "subclass_parts.hpp"

namespace lens::quantization {
namespace {

std::string_view advice_for(std::string_view key) {
  if (key == cause::missing_part)
    return "Quantize or export the model again. An expert that no calibration sample reached is a common cause.";
  if (key == cause::odd_part) return "Quantize or export the model again. Its tensors may come from different saves.";
  if (key == cause::undeclared) return "Restore the quantization_config that the quantizer wrote.";
  if (key == cause::not_quantized)
    return "Add the modules to the skip list. If the whole model was dequantized, remove its quantization config.";
  return "Restore the config that the quantizer wrote with these weights.";
}

std::string_view file_of(const Checkpoint& checkpoint, const Member& tensor) {
  const auto place = tensor.element_count() > 0 && !tensor.is_lost() ? checkpoint.locate(tensor, 0) : std::nullopt;
  return place ? place->file : "";
}

// Whether files such as "model-00002-of-00004.safetensors" are absent, and no index says what they held.
bool lacks_shards(const Checkpoint& checkpoint, const Model& model) {
  if (std::ranges::any_of(model.weights, &Weight::has_lost_part)) return false;
  std::set<std::string_view> files;
  for (const Weight* weight : model.weights) {
    if (weight->values != nullptr) files.insert(file_of(checkpoint, *weight->values));
    for (const Member* part : weight->parts) {
      if (part != nullptr) files.insert(file_of(checkpoint, *part));
    }
  }
  files.erase("");
  return std::ranges::any_of(files,
                             [&](std::string_view file) { return file_names::shard_count(file) > files.size(); });
}

void check(const Model& model, Checkpoint& checkpoint) {
  Faults faults;
  const Judgement judgement = judge_declared(model, checkpoint, faults);
  find_absent_subclass_parts(model, checkpoint, faults);
  find_missing_parts(model.weights, judgement.demands, faults);
  find_odd_parts(model.weights, faults);
  if (faults.causes.contains(cause::missing_part) && lacks_shards(checkpoint, model))
    faults.causes.erase(cause::missing_part);
  for (const auto& [key, found] : faults.causes) {
    const bool is_missing = key == cause::missing_part;
    const bool is_in_weights = is_missing || key == cause::odd_part;
    const std::size_t others = found.weights.size() - 1;
    Finding finding{
        .rule = is_missing ? rule_id::missing_tensor : rule_id::config_mismatch,
        .message = found.message + (others > 0 ? fmt::format(" (and {} like it)", counted(others, "more weight")) : ""),
        .advice = std::string(advice_for(key)),
        .file = std::string(is_in_weights ? file_of(checkpoint, *found.weights.front()->first) : judgement.file),
        .key = std::string(key)};
    for (const Weight* weight : found.weights)
      finding.tensors.push_back(weight->values != nullptr ? std::string(weight->values->name()) : weight->name());
    checkpoint.add(finding);
  }
}

struct Quantization : HeaderAnalyzer {
  static AnalyzerSpec spec() {
    return {.id = "quantization", .description = "Quantized weights that contradict their declaration, or lack a part"};
  }

  static void finish_checkpoint(Checkpoint& checkpoint) {
    const std::vector<Document> documents = checkpoint.documents();
    const auto may_declare = [](const Document& document) {
      return document.name.find("quant") != std::string_view::npos ||
             document.json.find("quant") != std::string_view::npos;
    };
    std::atomic<bool> may_be_quantized = std::ranges::any_of(documents, may_declare);
    checkpoint.for_each_tensor([&](const Tensor& tensor) {
      if (may_be_quantized) return;
      const Member member = checkpoint.member(tensor.index());
      if (member.part_of() != unknown || may_be_codes(member)) may_be_quantized = true;
    });
    if (!may_be_quantized) return;

    const std::vector<Member> members = checkpoint.members();

    const std::vector<Weight> weights = weights_of(members);
    std::map<std::string_view, Model> models;
    for (const Weight& weight : weights) models[weight.first->prefix()].weights.push_back(&weight);
    for (const Document& document : documents) {
      const auto model = models.find(document.prefix);
      if (model == models.end()) continue;
      if (document.name == subclasses::document_name) model->second.subclasses.push_back(document);
      if (document.is_loaded) model->second.documents.emplace(document.name, document);
    }
    for (const auto& [prefix, model] : models) check(model, checkpoint);
  }
};

}  // namespace
}  // namespace lens::quantization

LENS_PLUGIN("quantization-check", "Checks quantized weights against their declaration",
            lens::analyzer<lens::quantization::Quantization>())
