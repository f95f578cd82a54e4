// Orbax checkpoints. docs/formats/orbax.md says what is read.
#include <lens/sdk/export.hpp>

#include "formats/orbax/layouts.hpp"
#include "lib/file_names/waiting_formats.hpp"

namespace orbax {
namespace {

struct Orbax {
  static constexpr const char* id = "orbax";
  static constexpr const char* description = "An Orbax checkpoint of JAX: zarr 2 or 3, with or without OCDBT";
  static constexpr std::array file_types{file_names::orbax_markers, file_names::orbax_support};

  // One of its own files stands for the folder that holds it.
  static bool stands_for_folder(const lens::Target& file) {
    const std::string name = file.file_name();
    return name == tree_file || name == step_file || name == manifest_file;
  }

  static std::uint32_t probe(const lens::Target& target) {
    const bool is_match = target.is_folder() ? holds_checkpoint(Folder(target)) : stands_for_folder(target);
    return is_match ? LENS_MATCH_LIKELY : LENS_MATCH_NONE;
  }

  static void describe(const lens::Target& target, lens::Catalog& catalog) {
    if (!target.is_folder() && !stands_for_folder(target)) {
      throw lens::unsupported(target.name() + " is a file, and an Orbax checkpoint is a folder. Name the folder.");
    }
    add_checkpoint(Folder(target), catalog);
  }
};

}  // namespace
}  // namespace orbax

LENS_PLUGIN("orbax", "Reads Orbax checkpoints", lens::format<orbax::Orbax>())
