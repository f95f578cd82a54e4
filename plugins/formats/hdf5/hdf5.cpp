// HDF5 files, and Keras's formats on top of them. docs/formats/hdf5.md says what is read.
#include <initializer_list>

#include <lens/sdk/export.hpp>
#include <lens/sdk/format.hpp>

#include "formats/hdf5/file.hpp"
#include "formats/hdf5/keras.hpp"
#include "lib/zip/zip.hpp"

namespace hdf5 {
namespace {

bool has_signature_in(std::string_view head) {
  return std::ranges::any_of(std::initializer_list<std::size_t>{0, 512, 1024, 2048}, [&](std::size_t offset) {
    return offset < head.size() && head.substr(offset).starts_with(signature);
  });
}

// The root group follows the superblock, and shows what a file was when its signature is gone.
bool has_root_group_in(std::string_view head) {
  const auto has = [&](std::string_view mark) { return head.find(mark) != std::string_view::npos; };
  return has(std::string_view("TREE\0\0", 6)) || has(std::string_view("SNOD\1\0", 6)) || has("OHDR\2");
}

bool begins_like(std::string_view head, std::string_view start) {
  return head.starts_with(start) || start.starts_with(head);
}

struct Hdf5 {
  static constexpr const char* id = "hdf5";
  static constexpr const char* description = "HDF5 files, and Keras's .h5, .weights.h5, .weights.json and .keras";
  static constexpr std::array file_types{file_names::hdf5};

  static std::uint32_t probe(const lens::Target& target) {
    if (target.is_folder() || target.head().empty()) return LENS_MATCH_NONE;
    if (target.head().starts_with(signature) || is_shard_map(target)) return LENS_MATCH_CERTAIN;
    if (is_keras_archive(target) || has_signature_in(target.head())) return LENS_MATCH_LIKELY;
    if (has_map_name(target)) return LENS_MATCH_BY_NAME;
    if (!file_names::hdf5.has_name(target.file_name())) return LENS_MATCH_NONE;
    const bool is_cut_archive =
        target.file_name().ends_with(".keras") && begins_like(target.head(), zip::local_signature);
    if (is_cut_archive || has_root_group_in(target.head()) || find_superblock(target.source()))
      return LENS_MATCH_POSSIBLE;
    return LENS_MATCH_BY_NAME;
  }

  static void describe(const lens::Target& target, lens::Catalog& catalog) {
    const lens::Source source = target.source();
    const std::string_view head = target.head();
    if (begins_like(head, signature)) return describe_file({source}, catalog);
    if (is_shard_map(target) || has_map_name(target)) return describe_shards(target, catalog);
    if (begins_like(head, zip::local_signature) || is_keras_archive(target)) return describe_archive(target, catalog);
    if (has_root_group_in(head) || find_superblock(source)) return describe_file({source}, catalog);
    throw lens::unsupported(target.name() +
                            " has no HDF5 signature and is no Keras archive. Check where it came from, or name its "
                            "format with --format.");
  }
};

}  // namespace
}  // namespace hdf5

LENS_PLUGIN("hdf5", "Reads HDF5 and Keras files", lens::format<hdf5::Hdf5>())
