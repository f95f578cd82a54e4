// Files written by np.save and np.savez. docs/formats/numpy.md says what is read.
#include <algorithm>

#include <lens/sdk/export.hpp>

#include "formats/numpy/header.hpp"
#include "formats/numpy/members.hpp"
#include "formats/numpy/npy.hpp"
#include "lib/codecs/memory_source.hpp"

namespace npy {
namespace {

// Also if the file ends inside the signature.
bool begins_with(std::string_view head, std::string_view signature) {
  return head.starts_with(signature) || signature.starts_with(head);
}

bool has_zip_head(std::string_view head) {
  return begins_with(head, zip::local_signature) || head.starts_with(zip::end_signature);
}

bool directory_lists_arrays(const lens::Source& file) {
  if (file.size() == lens::unknown) return false;
  const auto end = zip::find_end(file);
  return end && std::ranges::any_of(zip::read_directory(file, *end), is_array);
}

// A model's folder may begin with statistics.
bool is_zipped_folder(const lens::Target& target) {
  if (target.file_name().ends_with(".npz") || target.source().size() == lens::unknown) return false;
  const auto members = zip::directory_of(target.source());
  return members && std::ranges::any_of(*members, [&](const zip::Member& member) {
           return target.file_types().is(member.name.substr(member.name.rfind('/') + 1), LENS_TYPE_WEIGHTS);
         });
}

struct Numpy {
  static constexpr const char* id = "numpy";
  static constexpr const char* description = "NumPy's .npy and .npz files";
  static constexpr std::array file_types{file_names::numpy};

  static std::uint32_t probe(const lens::Target& target) {
    if (target.is_folder()) return LENS_MATCH_NONE;
    const std::string_view head = target.head();
    if (head.starts_with(magic)) return LENS_MATCH_CERTAIN;
    const auto first = zip::read_local_header(codecs::MemorySource(std::string(head)).source(), 0);
    if (first && is_array(*first)) return is_zipped_folder(target) ? LENS_MATCH_NONE : LENS_MATCH_LIKELY;
    const std::string name = target.file_name();
    if (name.ends_with(".npy")) return begins_with(head, magic) ? LENS_MATCH_POSSIBLE : LENS_MATCH_BY_NAME;
    if (!name.ends_with(".npz")) return LENS_MATCH_NONE;
    // An archive that is empty or cut short shows no member.
    if ((!first && has_zip_head(head)) || directory_lists_arrays(target.source())) return LENS_MATCH_POSSIBLE;
    return LENS_MATCH_BY_NAME;
  }

  static void describe(const lens::Target& target, lens::Catalog& catalog) {
    const lens::Source file = target.source();
    if (file.size() == lens::unknown)
      throw lens::unsupported("it is in a stream of unknown size. Decompress it first.");
    if (begins_with(target.head(), magic)) return describe_arrays(file, catalog);
    if (has_zip_head(target.head()) || directory_lists_arrays(file)) return describe_archive(file, catalog);
    if (target.head().find("'fortran_order':") != std::string_view::npos) return describe_arrays(file, catalog);
    throw lens::unsupported(target.name() +
                            " begins with neither NumPy's signature nor a ZIP header, so NumPy did not write it. Check "
                            "where it came from, or name its format with --format.");
  }
};

}  // namespace
}  // namespace npy

LENS_PLUGIN("numpy", "Reads NumPy arrays", lens::format<npy::Numpy>())
