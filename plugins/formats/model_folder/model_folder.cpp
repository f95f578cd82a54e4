// Checkpoints of several files. This plugin picks the files; whichever format recognises each one reads it.
#include <algorithm>

#include <lens/sdk/export.hpp>

#include "choice.hpp"
#include "common/file_names/file_names.hpp"
#include "layouts.hpp"
#include "shards.hpp"

namespace model_folder {
namespace {

bool suggests_weights(const lens::Entry& entry) {
  if (entry.is_folder) return entry.name == "snapshots";
  return !entry.name.starts_with('.') &&
         (file_names::is_weights(entry.name) || file_names::is_index(entry.name) || entry.name == pipeline_file);
}

struct ModelFolder {
  static constexpr const char* id = "model-folder";
  static constexpr const char* description = "A shard index, a model folder, a Hub cache or a diffusers pipeline";
  static constexpr std::uint32_t flags = LENS_FORMAT_AUXILIARY;

  static std::uint32_t probe(const lens::Target& target) {
    if (target.is_folder()) {
      const auto entries = try_list(target);
      if (!entries) return LENS_MATCH_LAST_RESORT;
      std::uint32_t match = LENS_MATCH_NONE;
      for (const lens::Entry& entry : *entries) {
        // Statistics beside a checkpoint must not keep its own format from being tried.
        if (suggests_weights(entry)) match = std::max(match, LENS_MATCH_POSSIBLE - (is_sideline(entry.name) ? 1U : 0U));
      }
      return match;
    }
    const std::string name = target.file_name();
    if (is_keras_map(name)) return LENS_MATCH_NONE;
    if (begins_like_an_index(target.head())) return LENS_MATCH_LIKELY;
    return file_names::is_index(name) || name == pipeline_file ? LENS_MATCH_POSSIBLE : LENS_MATCH_NONE;
  }

  static void describe(const lens::Target& target, lens::Catalog& catalog) {
    Folder folder(target, catalog);
    if (target.is_folder()) return add_folder(std::move(folder));
    if (target.file_name() == pipeline_file) return add_pipeline(folder, target.source());
    const Index index = read_index(target.source());
    folder.look_for({"config.json"});
    add_architecture(folder);
    add_indexed(folder, target.name(), index, "");
  }
};

}  // namespace
}  // namespace model_folder

LENS_PLUGIN("model-folder", "Picks the files of a sharded model, a model folder or a pipeline",
            lens::format<model_folder::ModelFolder>())
