// Files written by joblib.dump, and plain pickles of NumPy arrays. docs/formats/joblib.md says what is read.
#include <algorithm>

#include <lens/sdk/export.hpp>
#include <lens/sdk/tensor.hpp>

#include "formats/joblib/dump.hpp"
#include "formats/joblib/stream.hpp"
#include "lib/file_names/waiting_formats.hpp"
#include "lib/ndarray/objects.hpp"
#include "lib/pickle/start.hpp"
#include "lib/pth/legacy.hpp"

namespace joblib {
namespace {

// What joblib wrote before 0.10: this, and then a length in hexadecimal.
constexpr std::string_view old_signature = "ZF0x";

bool begins_pickle(std::string_view head) {
  if (pickle::begins_without_protocol(head)) return true;
  return head.size() >= 3 && head[0] == '\x80' && head[1] >= 2 && head[1] <= 5 && head[2] != '\0' &&
         !pth::has_legacy_magic(head);
}

bool has_pickle_name(const lens::Target& target) {
  std::string name = target.file_name();
  const auto ends_with_one_of = [&](std::string_view words) {
    return name.find('.') != std::string::npos && lens::has_word(words, name.substr(name.rfind('.') + 1));
  };
  if (ends_with_one_of("z gz bz2 xz lzma lz4")) name.resize(name.rfind('.'));
  return ends_with_one_of("joblib pkl pickle");
}

std::uint32_t probe_compressed(const lens::Target& target, const Compression& compression) {
  constexpr std::size_t wanted_bytes = 256;
  Stream stream(target.source(), compression);
  try {
    const std::string start = stream.forwards().read_some(0, wanted_bytes);
    if (begins_pickle(start)) return LENS_MATCH_LIKELY;
    // A cut or damaged block shows nothing of its content, or nonsense.
    if (!has_pickle_name(target)) return LENS_MATCH_NONE;
    if (compression.name == "bz2") static_cast<void>(stream.forwards().read_some(1 << 20, 1));
    return stream.damage() ? LENS_MATCH_POSSIBLE : LENS_MATCH_NONE;
  } catch (const lens::Error& error) {
    if (error.status() != LENS_UNSUPPORTED) throw;
    return has_pickle_name(target) ? LENS_MATCH_POSSIBLE : LENS_MATCH_NONE;
  }
}

// A plain pickle that holds anything of torch's, or nothing of NumPy's, is left to the pytorch format.
bool is_ours(const lens::Source& file) {
  const auto is_of_joblib = [](const pickle::Node* global) {
    return global->path().find("joblib.numpy_pickle") != std::string_view::npos;
  };
  ndarray::Objects objects(false);
  pickle::Input input(file, 0);
  objects.load(input, [&](const pickle::Node& object, pickle::Input& /*input*/) {
    if (is_of_joblib(&object.callable())) throw pickle::EndsEarly();
  });
  const auto& globals = objects.document().globals();
  const auto imports = [&](std::string_view package) {
    return std::ranges::any_of(globals,
                               [&](const pickle::Node* global) { return global->path().starts_with(package); });
  };
  return std::ranges::any_of(globals, is_of_joblib) || (imports("numpy.") && !imports("torch."));
}

struct Joblib {
  static constexpr const char* id = "joblib";
  static constexpr const char* description = "joblib files and pickles of NumPy arrays, read without running them";
  static constexpr std::array file_types{file_names::joblib};

  static std::uint32_t probe(const lens::Target& target) {
    if (target.is_folder()) return LENS_MATCH_NONE;
    const std::string_view head = target.head();
    if (const Compression* compression = find_compression(head)) return probe_compressed(target, *compression);
    if (begins_pickle(head)) return is_ours(target.source()) ? LENS_MATCH_LIKELY : LENS_MATCH_NONE;
    if (head.starts_with(old_signature)) return LENS_MATCH_POSSIBLE;
    return target.file_name().ends_with(".joblib") ? LENS_MATCH_BY_NAME : LENS_MATCH_NONE;
  }

  static void describe(const lens::Target& target, lens::Catalog& catalog) {
    const lens::Source file = target.source();
    const std::string_view head = target.head();
    if (file.size() == lens::unknown)
      throw lens::unsupported("it is in a stream of unknown size. Decompress it first.");
    if (head.starts_with(old_signature)) {
      throw lens::unsupported(target.name() +
                              " is in the compressed format of joblib before 0.10, which is not read. Load it if you "
                              "trust it, and dump it again.");
    }
    if (find_compression(head) == nullptr && !head.starts_with('\x80') && !begins_pickle(head)) {
      throw lens::unsupported(target.name() +
                              " begins with neither a pickle nor a compressed stream. Check "
                              "where it came from, or name its format with --format.");
    }
    describe_dump(file, head, catalog);
  }
};

}  // namespace
}  // namespace joblib

LENS_PLUGIN("joblib", "Reads joblib files and pickles", lens::format<joblib::Joblib>())
