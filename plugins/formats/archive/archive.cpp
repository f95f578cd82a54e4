// Checkpoints inside tar, gzip and ZIP. This plugin lists the members, and the other formats judge them as they would
// the unpacked folder. docs/formats/archives.md says what is read.
#include <fmt/core.h>

#include <algorithm>

#include <lens/sdk/export.hpp>

#include "formats/archive/inflate.hpp"
#include "formats/archive/tar.hpp"
#include "formats/archive/zip_members.hpp"
#include "lib/file_names/archive_signatures.hpp"
#include "lib/file_names/file_names.hpp"

namespace archive {
namespace {

// "model.pt" for "model.pt.gz".
std::string unpacked_name(const lens::Target& target) {
  std::string name = target.file_name();
  name.resize(std::min(name.size(), name.find('?')));
  if (name.ends_with(".gz")) name.resize(name.size() - 3);
  return name.find_first_not_of('.') == std::string::npos ? "content" : name;
}

// Returns what kind of archive it is.
const char* list(const lens::Target& target, Contents& contents) {
  const lens::Source file = target.source();
  if (file_names::begins_like_tar(target.head())) {
    list_tar(file, contents, false);
    return "a tar archive";
  }
  if (file_names::begins_like_zip(target.head())) {
    list_zip(file, contents);
    return "a ZIP archive";
  }
  if (!file_names::begins_like_gzip(target.head()))
    throw lens::unsupported(target.name() + " begins like no tar, gzip or ZIP archive. Leave out --format.");
  const auto [content, damage] = gunzip(file);
  if (damage) contents.report(*damage);
  if (file_names::begins_like_tar(content.read_some(0, 512))) {
    list_tar(content, contents, damage.has_value());
  } else if (content.size() > 0) {
    contents.add_file(unpacked_name(target), content);
  }
  return "a gzip archive";
}

// The folder around all that is not hidden, or else the one file that there is.
std::string top_of(const std::vector<lens::ArchiveMember>& members, lens::FileTypes types) {
  std::vector<const lens::ArchiveMember*> shown;
  for (const lens::ArchiveMember& member : members) {
    const bool is_hidden = member.path.starts_with('.') || member.path.find("/.") != std::string::npos;
    if (!is_hidden) shown.push_back(&member);
  }
  if (shown.empty()) return members.size() == 1 ? members.front().path : "";
  // They are sorted, so what the first and the last share, all do.
  const std::string& first = shown.front()->path;
  const std::string shared(first.begin(), std::ranges::mismatch(first, shown.back()->path).in1);
  const std::size_t slash = shared.rfind('/');
  const std::string folder = slash == std::string::npos ? "" : shared.substr(0, slash);
  if (shown.size() > 1) return folder;
  // A folder's format knows what must lie beside a shard, and that an empty file of another name is no checkpoint.
  const std::string name = first.substr(slash + 1);
  const bool is_empty = shown.front()->source && shown.front()->source->size() == 0;
  return is_empty || file_names::as_shard(name) || types.is(name, LENS_TYPE_PIECE | LENS_TYPE_MARKER) ? folder : first;
}

struct Archive {
  static constexpr const char* id = "archive";
  static constexpr const char* description = "A checkpoint inside tar, gzip or ZIP, read without unpacking it";
  static constexpr std::uint32_t flags = LENS_FORMAT_AUXILIARY;

  // Many formats are a ZIP archive or a gzip stream themselves, and come first.
  static std::uint32_t probe(const lens::Target& target) {
    const std::string_view head = target.head();
    if (file_names::begins_like_tar(head)) return LENS_MATCH_CERTAIN;
    const bool is_packed = file_names::begins_like_zip(head) || file_names::begins_like_gzip(head);
    return is_packed ? LENS_MATCH_LAST_RESORT : LENS_MATCH_NONE;
  }

  static void describe(const lens::Target& target, lens::Catalog& catalog) {
    if (target.source().size() == lens::unknown)
      throw lens::unsupported("it is in a stream of unknown size. Decompress it first.");
    Contents contents(target.name(), catalog);
    const char* kind = list(target, contents);
    const std::vector<lens::ArchiveMember> members = contents.finish();
    const std::string top = top_of(members, target.file_types());
    try {
      const lens::Part part = catalog.open_archive(members, top);
      if (part.exists() || part.is_damaged()) return catalog.adopt(part);
    } catch (const lens::Error& error) {
      const bool is_folder = std::ranges::count(members, top, &lens::ArchiveMember::path) == 0;
      if (error.status() == LENS_UNSUPPORTED && is_folder)
        throw lens::unsupported(fmt::format("{} To name a file in {}, unpack it first.", error.what(), target.name()));
      if (error.status() != LENS_NOT_FOUND) throw;
    }
    throw lens::unsupported(
        fmt::format("{} is {} that holds no checkpoint in a format that lens reads. Check that the model was packed "
                    "into it. If it has an unusual name, unpack the archive and name the file.",
                    target.name(), kind));
  }
};

}  // namespace
}  // namespace archive

LENS_PLUGIN("archive", "Reads checkpoints inside tar, gzip and ZIP", lens::format<archive::Archive>())
