// Checks the names and shapes of a checkpoint against each other and against its config. Reads no weights.
#include <lens/sdk/analyzer.hpp>
#include <lens/sdk/export.hpp>
#include <lens/vocabulary/tags.hpp>

#include "counts.hpp"
#include "coverage.hpp"
#include "lib/file_names/file_names.hpp"
#include "needs.hpp"
#include "siblings.hpp"
#include "ties.hpp"
#include "tokenizer.hpp"
#include "wrappers.hpp"

namespace lens::layout {
namespace {

// Shards are cut by size, in any order of the names, so one of them alone has no structure.
bool is_a_lone_shard(const Checkpoint& checkpoint) {
  std::string_view file;
  for (const Tensor& tensor : checkpoint.tensors()) {
    const auto place = tensor.element_count() > 0 ? checkpoint.locate(tensor, 0) : std::nullopt;
    if (!place) continue;
    if (file.empty() ? file_names::shard_count(place->file) < 2 : place->file != file) return false;
    file = place->file;
  }
  return !file.empty();
}

bool has_document(const std::vector<Document>& documents, std::string_view name, std::string_view prefix) {
  return std::ranges::any_of(documents, [&](const Document& one) { return one.name == name && one.prefix == prefix; });
}

void add_findings(const Evidence& evidence, Checkpoint& checkpoint) {
  const auto add = [&](const Report& report, const char* rule) {
    if (!report.faults.empty()) checkpoint.add(report.finding(rule));
  };
  add(evidence.proven.misstated, rule_id::config_mismatch);
  add(evidence.proven.resized, rule_id::config_mismatch);
  add(evidence.proven.lost, rule_id::missing_tensor);
  const auto& [lost, excess, resized, misstated] = evidence.suspected;
  for (const Report* report : {&lost, &excess, &resized, &misstated}) add(*report, rule_id::irregular_structure);
}

struct Layout : HeaderAnalyzer {
  static AnalyzerSpec spec() {
    return {.id = "layout",
            .description = "Names and shapes against each other, and against the checkpoint's config",
            .uses = {tie_metrics.begin(), tie_metrics.end()},
            .tags = {tag::packed},
            .section = "architectures"};
  }

  void configure(const ConfigNode& section) {
    table.read(section, document_name::gguf);
    if (const auto rows = section.find(document_name::gguf)) gguf_table.read(*rows);
  }

  [[nodiscard]] const Table& table_of(const Document& document) const {
    return document.name == document_name::gguf ? gguf_table : table;
  }

  void check_what_the_type_implies(const Model& model, const std::vector<Document>& documents, Evidence& evidence,
                                   Checkpoint& checkpoint) const {
    if (const auto wrapped = find_wrapped_names(table_of(model.document), model)) {
      checkpoint.add(*wrapped);
    } else {
      find_absent_weights(table_of(model.document), model, evidence.proven.lost);
    }
    const auto has_head = [](const Stack& stack) { return stack.find("head") != nullptr; };
    if (const auto stack = std::ranges::find_if(model.stacks, has_head); stack != model.stacks.end())
      check_tie(table, model, *stack, checkpoint);
    for (const Document& document : documents) {
      if (document.name == document_name::tokenizer && document.is_loaded && document.prefix == model.document.prefix)
        check_tokenizer(table, model, document, evidence, checkpoint);
    }
  }

  void finish_checkpoint(Checkpoint& checkpoint) const {
    const std::vector<Document> documents = checkpoint.documents();
    if (documents.empty() && is_a_lone_shard(checkpoint)) return;
    const std::vector<Member> members = checkpoint.members();
    std::vector<List> lists = lists_of(checkpoint, members);
    // An adapter saves only some modules.
    const auto is_adapter = [&](std::string_view prefix) {
      return has_document(documents, document_name::adapter_config, prefix);
    };
    std::erase_if(lists, [&](const List& list) { return is_adapter(list.prefix); });
    // A lost shard explains whatever a GGUF lacks. An exporter renames, shares and folds the tensors of some layers.
    for (const Document& document : documents) {
      if ((document.name == document_name::gguf && !document.is_loaded) || document.name == document_name::origins)
        std::erase_if(lists, [&](const List& list) { return list.prefix == document.prefix; });
    }
    Models models;
    Evidence evidence;
    std::set<std::string_view> skipped;
    for (const Document& document : documents) {
      // A GGUF file is loaded by its own header, whatever lies beside it.
      const bool is_gguf = has_document(documents, document_name::gguf, document.prefix);
      if (document.name != (is_gguf ? document_name::gguf : document_name::config) || is_adapter(document.prefix))
        continue;
      // sentence-transformers and pipelines name the class themselves.
      const bool has_no_head =
          !document.prefix.empty() || has_document(documents, document_name::modules, document.prefix);
      const Model& model = models.all.emplace_back(table_of(document), document, has_no_head, members, lists);
      if (model.is_skipped) {
        checkpoint.add_coverage(document, false, "anything, as the table does not describe such a model");
        if (!is_gguf) skipped.insert(document.prefix);
      }
      if (model.tensors.empty()) {
        if (!std::ranges::all_of(members, &Member::is_side)) find_lost_model(model, lists, evidence.proven.lost);
        models.all.pop_back();
        continue;
      }
      Report& misstated = evidence.of(document.is_loaded).misstated;
      add_coverage(model, find_wrong_shapes(model, misstated), checkpoint);
      evidence.misshapen.insert(misstated.tensors.begin(), misstated.tensors.end());
    }
    for (List& list : lists) list.is_selected &= !skipped.contains(list.prefix);
    find_wrong_counts(lists, models, evidence);
    for (const List& list : lists) {
      if (list.is_selected) find_odd_siblings(list, models, evidence);
    }
    for (const Model& model : models.all) {
      if (model.names_its_type()) check_what_the_type_implies(model, documents, evidence, checkpoint);
    }
    add_findings(evidence, checkpoint);
  }

  Table table;
  Table gguf_table;
};

}  // namespace
}  // namespace lens::layout

LENS_PLUGIN("layout", "Finds irregular structure", lens::analyzer<lens::layout::Layout>())
