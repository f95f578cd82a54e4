#include "packed.hpp"

#include <lens/sdk/tensor.hpp>
#include <lens/text.hpp>

#include "lib/zip/zip.hpp"

namespace model_folder {
namespace {

bool zips_weights(const lens::Folder& folder, const std::string& file) {
  try {
    const std::optional<lens::Source> source = folder.open(file);
    if (!source || source->read_some(0, zip::local_signature.size()) != zip::local_signature) return false;
    const auto members = zip::directory_of(*source);
    return !members || std::ranges::any_of(*members, [&](const zip::Member& member) {
      const std::string name = member.name.substr(member.name.rfind('/') + 1);
      return name == "data.pkl" || folder.file_types().is(name, LENS_TYPE_WEIGHTS | LENS_TYPE_EXPORT);
    });
  } catch (const lens::Error& error) {
    // A pipe, a link to nowhere, or an archive of more files than any checkpoint has.
    if (error.status() == LENS_UNSUPPORTED || error.status() == LENS_NOT_FOUND) return false;
    throw;
  }
}

}  // namespace

std::string_view unpacked_weights(std::string_view file, lens::FileTypes types) {
  const std::string_view inner = file.substr(0, file.rfind('.'));
  return file.ends_with(".gz") && types.is(inner, LENS_TYPE_WEIGHTS | LENS_TYPE_EXPORT) ? inner : std::string_view();
}

bool is_packed_checkpoint(const lens::Folder& folder, const std::string& file) {
  if (file.ends_with(".nemo") || !unpacked_weights(file, folder.file_types()).empty()) return true;
  if (file.ends_with(".zip")) return zips_weights(folder, file);
  const bool is_tar = file.ends_with(".tar") || file.ends_with(".tar.gz") || file.ends_with(".tgz");
  const std::string lower = lens::lowered(file);
  return is_tar && std::ranges::any_of(std::array{"model", "weights", "checkpoint", "ckpt"},
                                       [&](const char* word) { return lower.find(word) != lower.npos; });
}

}  // namespace model_folder
