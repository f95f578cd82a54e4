// Checkpoints of several files. This plugin picks the files; whichever format recognises each one reads it.
#include <algorithm>

#include <lens/sdk/export.hpp>

#include "companions.hpp"
#include "discovery.hpp"
#include "inventory.hpp"
#include "lib/file_names/file_names.hpp"
#include "shards.hpp"

namespace model_folder {
namespace {

// Every folder comes here first. This only decides whether rarer formats are loaded to see if it is theirs.
std::uint32_t match_folder(const lens::Target& target) {
  const auto entries = Folder::try_list(target);
  if (!entries) return LENS_MATCH_LAST_RESORT;
  const lens::FileTypes types = target.file_types();
  const auto is_usual = [&](const lens::Entry& entry) {
    if (entry.is_folder) return entry.name == "snapshots";
    if (entry.name.starts_with('.') || file_names::holds_arrays(entry.name, types)) return false;
    return file_names::is_weights(entry.name, types) || file_names::is_index(entry.name, types) ||
           entry.name == pipeline_file;
  };
  // As "_METADATA" is.
  const auto is_record = [](const lens::Entry& entry) { return !entry.is_folder && entry.name.starts_with('_'); };
  const bool is_plain = std::ranges::any_of(*entries, is_usual) && std::ranges::none_of(*entries, is_record);
  return is_plain ? LENS_MATCH_POSSIBLE : LENS_MATCH_BY_NAME;
}

struct ModelFolder {
  static constexpr const char* id = "model-folder";
  static constexpr const char* description = "A shard index, a model folder, a Hub cache or a diffusers pipeline";
  static constexpr std::uint32_t flags = LENS_FORMAT_AUXILIARY | LENS_FORMAT_INVENTORY;
  static constexpr std::array file_types{
      settings_files, sentencepiece_files, tokenizer_text_files,
      lens::FileType{LENS_TYPE_SUPPORT,
                     "*.safetensors.index*.json *.bin.index*.json *processor_config.json quantization_config.json "
                     "*quant_config.json *sentence_transformers.json chat_template.*"}};

  static std::uint32_t probe(const lens::Target& target) {
    if (target.is_folder()) return match_folder(target);
    const std::string name = target.file_name();
    if (is_keras_map(name)) return LENS_MATCH_NONE;
    if (begins_like_an_index(target.head())) return LENS_MATCH_LIKELY;
    if (file_names::is_index(name, target.file_types()) || name == pipeline_file) return LENS_MATCH_POSSIBLE;
    return LENS_MATCH_NONE;
  }

  static Names find_checkpoints(const lens::Target& folder) { return checkpoints_in(lens::Folder(folder)); }

  static void describe(const lens::Target& target, lens::Catalog& catalog) {
    Folder folder(target, catalog);
    if (target.is_folder() || target.file_name() == pipeline_file) return add_folder(std::move(folder));
    const Index index = read_index(target.source());
    if (!index.entries.empty()) {
      folder.look_for({"config.json"});
      const Document declared = add_companions(folder, folder.files());
      for (const auto& [key, json] : declared.metadata) catalog.add_fact(key, json);
      add_declarations(catalog, declared,
                       {.has_model = has_hub_name(candidate_of(target.file_name(), target.file_types()))});
    }
    add_indexed(folder, target.name(), index, {});
  }
};

}  // namespace
}  // namespace model_folder

LENS_PLUGIN("model-folder", "Picks the files of a sharded model, a model folder or a pipeline",
            lens::format<model_folder::ModelFolder>())
