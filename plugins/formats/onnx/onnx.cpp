// ONNX models. Their graphs are read for what they say about the tensors, and are never run.
#include <fmt/core.h>

#include <lens/sdk/export.hpp>
#include <lens/text.hpp>
#include <lens/vocabulary/metadata.hpp>

#include "classes.hpp"
#include "lib/file_names/waiting_formats.hpp"
#include "lib/json_walk/json_walk.hpp"
#include "origins.hpp"
#include "tensors.hpp"
#include "types.hpp"

namespace lens::onnx {
namespace {

// There is no signature. Writers begin with the IR version, and a few short fields later comes the graph.
bool begins_like_a_model(const Target& target) {
  const std::string_view head = target.head();
  if (head.size() < 4 || head[0] != 0x08 || head[1] < 1 || head[1] > 0x20) return false;
  try {
    Cursor cursor(target.source());
    std::uint64_t previous = 0;
    for (Range rest = whole_file; rest.begin < head.size();) {
      const auto field = cursor.next(rest);
      if (!field || field->number <= previous || field->number > 7) return false;
      if (field->has_length() == (field->number == 1 || field->number == 5)) return false;
      previous = field->number;
      if (field->number == 7) return field->value.begin < head.size() && head[field->value.begin] == 0x0A;
    }
  } catch (const Fault&) {
    // It is something else.
  }
  return false;
}

std::optional<Finding> find_damage(const Model& model, const Source& source) {
  Finding finding{.rule = rule_id::truncated, .message = "", .file = source.name()};
  if (model.fault) {
    if (!model.fault->is_cut) finding.rule = rule_id::malformed;
    finding.message = fmt::format("The model is unfinished: {}.", model.fault->what());
    if (!model.fault->is_cut) finding.message = fmt::format("The model cannot be read on: {}.", model.fault->what());
    finding.offset_bytes = model.fault->offset_bytes;
    if (!model.tensors.empty() && model.tensors.back().is_cut) finding.tensors = {model.tensors.back().listed_as};
  } else if (!model.has_graph) {
    finding.message = "The file ends before the model's graph.";
  } else if (!model.has_opsets && model.ir_version >= 3) {
    finding.message = "The file ends before the list of operator sets, without which no runtime loads it.";
  } else if (const std::vector<std::string> undefined = find_undefined(model); !undefined.empty()) {
    finding.rule = rule_id::missing_tensor;
    finding.message =
        fmt::format("The graph uses {}, which the model does not hold.", shortened(listed(undefined), 400));
    finding.advice = "No runtime loads it. Export it again, or check the tool that edited it.";
  } else {
    return std::nullopt;
  }
  return finding;
}

struct Onnx {
  static constexpr const char* id = "onnx";
  static constexpr const char* description = "An ONNX model, with its external data";
  static constexpr std::array file_types{file_names::onnx};

  static std::uint32_t probe(const Target& target) {
    if (target.is_folder()) return LENS_MATCH_NONE;
    if (begins_like_a_model(target)) return LENS_MATCH_LIKELY;
    if (!file_names::onnx.has_name(target.file_name())) return LENS_MATCH_NONE;
    // The keys of the IR version, the producer, the graph and the operator sets.
    return target.head().find_first_of("\x08\x12\x3A\x42") == 0 ? LENS_MATCH_POSSIBLE : LENS_MATCH_BY_NAME;
  }

  static void describe(const Target& target, Catalog& catalog) {
    const Model model = read_model(target.source());
    const std::optional<Finding> damage = find_damage(model, target.source());
    if (damage) catalog.add(*damage);
    add_tensors(target, model, catalog);
    // A graph may only compute, as one for preprocessing does.
    const auto has_numbers = [](const Stored& tensor) { return tensor.type != string_type; };
    if (!damage && !model.nodes.empty() && std::ranges::none_of(model.tensors, has_numbers)) catalog.mark_side();
    if (!model.producer.empty()) {
      const std::string producer = model.producer + ' ' + model.producer_version;
      catalog.add_fact("producer", json_walk::quoted(shortened(trimmed(producer), 100)));
    }
    const auto uses = find_uses(model);
    const std::string file = target.name();
    catalog.add(Document{document_name::classes, "", file, describe_classes(model, uses)});
    catalog.add(Document{document_name::origins, "", file, describe_origins(model, uses)});
  }
};

}  // namespace
}  // namespace lens::onnx

LENS_PLUGIN("onnx", "Reads the tensors of ONNX models", lens::format<lens::onnx::Onnx>())
