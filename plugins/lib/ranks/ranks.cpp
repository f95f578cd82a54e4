#include "lib/ranks/ranks.hpp"

#include <fmt/core.h>

#include "lib/file_names/file_names.hpp"
#include "lib/ranks/layouts.hpp"

namespace ranks {
namespace {

constexpr std::string_view pointer_file = "latest";

// As Lightning, accelerate and DeepSpeed itself choose them.
bool is_usual_tag(std::string_view name) {
  return name == "checkpoint" || name == "pytorch_model" || name.starts_with("global_step");
}

std::string named_tag(const lens::Folder& folder) {
  constexpr std::size_t max_tag_bytes = 256;
  const auto pointer = folder.has_file(pointer_file) ? folder.open(pointer_file) : std::nullopt;
  return pointer ? std::string(lens::trimmed(pointer->read_some(0, max_tag_bytes))) : "";
}

}  // namespace

Found add_files(const lens::Folder& folder, lens::Catalog& catalog, const Place& place) {
  Found found;
  for (const auto add : {add_zero, add_megatron, add_meta, add_numbered})
    found |= add(folder, catalog, {place.prefix, place.is_side, place.has_model || found.model});
  return found;
}

bool has_files(const lens::Folder& folder) {
  return has_zero_files(folder) || has_megatron_files(folder) || folder.has_file("consolidated.00.pth") ||
         has_numbered_files(folder);
}

std::string find_tag(const lens::Folder& folder, lens::Catalog& catalog) {
  std::string tag = named_tag(folder);
  const auto holds_ranks = [&](const std::string& name) {
    return folder.has_folder(name) && has_zero_files(folder.below(name));
  };
  if (!holds_ranks(tag)) {
    std::vector<std::string> tags;
    std::ranges::copy_if(folder.folders(), std::back_inserter(tags), is_usual_tag);
    // Without a trainer's files beside them, numbered tags are the saves of a run.
    const bool is_one_save = tags.size() == 1 && (!tags.front().starts_with("global_step") ||
                                                  std::ranges::any_of(folder.files(), file_names::is_trainer_state));
    if (!is_one_save || !holds_ranks(tags.front())) return {};
    tag = tags.front();
    if (folder.has_file(pointer_file)) {
      catalog.add(
          lens::Finding{.rule = lens::rule_id::state_mismatch,
                        .message = fmt::format("the file does not name {}, so DeepSpeed will not find the save", tag),
                        .advice = "Write that name into it.",
                        .file = folder.name_of(pointer_file)});
    }
  }
  if (folder.has_file(pointer_file)) catalog.add_file(folder.path_of(pointer_file), LENS_FILE_PART);
  return tag;
}

}  // namespace ranks
