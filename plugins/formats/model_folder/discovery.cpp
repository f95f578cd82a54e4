#include "discovery.hpp"

#include "choice.hpp"
#include "documents.hpp"
#include "lib/file_names/file_names.hpp"
#include "lib/ranks/ranks.hpp"
#include "packed.hpp"
#include "subfolders.hpp"

namespace model_folder {
namespace {

bool is_one_checkpoint(const lens::Folder& folder, const Names& files) {
  const lens::FileTypes types = folder.file_types();
  // Any program may write a metadata.json, and Megatron's pointer lies beside the saves.
  const auto is_marker = [&](const std::string& file) {
    return types.is(file, LENS_TYPE_PIECE) ||
           (types.is(file, LENS_TYPE_MARKER) && !file.ends_with(".json") && !file.ends_with(".txt"));
  };
  // DeepSpeed's tag belongs to the save around it.
  const auto is_save = [](const std::string& name) {
    return kind_of_subfolder(name) == Subfolder::other_save && !name.starts_with("global_step");
  };
  const std::string name = folder.name().substr(folder.name().rfind('/') + 1);
  const bool was_abandoned =
      is_save(name) && folder.has_file("config.json") && folder.folders().empty() && !file_names::has_weights(folder);
  const bool is_trainers =
      (folder.has_file(trainer_state_file) || folder.has_file("training_args.bin") || was_abandoned) &&
      std::ranges::none_of(folder.folders(), is_save);
  const bool declares_parts = !folder.folders().empty() && folder.has_file(pipeline_file);
  return has_model_for_a_loader(files, types) || is_trainers || declares_parts || ranks::has_files(folder) ||
         std::ranges::any_of(folder.files(), is_marker);
}

// A download of one format, or of the settings alone, usually brings the indexes of all formats.
bool lacks_all_shards(const std::string& index, const Names& files, lens::FileTypes types) {
  const Candidate indexed = candidate_of(index, types);
  return std::ranges::none_of(files, [&](const std::string& file) {
    return file_names::is_weights(file, types) && candidate_of(file, types).extension == indexed.extension &&
           file.starts_with(indexed.stem) && file != index.substr(0, index.find(".index"));
  });
}

}  // namespace

Names checkpoints_in(const lens::Folder& folder) {
  const lens::FileTypes types = folder.file_types();
  Names files, found;
  std::ranges::copy_if(folder.files(), std::back_inserter(files),
                       [](const std::string& file) { return !file.starts_with('.'); });
  if (is_one_checkpoint(folder, files)) found.emplace_back();
  // These come first, since they lead to other files.
  for (const std::string& file : files) {
    if (is_keras_map(file) || (file_names::is_index(file, types) && !lacks_all_shards(file, files, types)))
      found.push_back(file);
  }
  std::stable_partition(files.begin(), files.end(),
                        [&](const std::string& file) { return types.is(file, LENS_TYPE_EXPORT); });
  for (const std::string& file : files) {
    if (file_names::is_weights(file, types) || types.is(file, LENS_TYPE_RUNTIME) || is_packed_checkpoint(folder, file))
      found.push_back(file);
  }
  return found;
}

}  // namespace model_folder
