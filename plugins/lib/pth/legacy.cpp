#include "lib/pth/legacy.hpp"

#include <fmt/core.h>

#include "lib/pickle/start.hpp"
#include "lib/pth/contents.hpp"
#include "lib/pth/imports.hpp"
#include "lib/pth/payloads.hpp"
#include "lib/pth/saves.hpp"

namespace pth {
namespace {

constexpr std::string_view magic = "\x6C\xFC\x9C\x46\xF9\x20\x6A\xA8\x50\x19";
constexpr std::string_view magic_digits = "119547037146038801333356";
constexpr std::size_t magic_window = 32;
constexpr std::int64_t format_version = 1001;

lens::Finding cut_pickle(const lens::Source& source) {
  return {
      .rule = lens::rule_id::truncated,
      .message = fmt::format("the file ends at byte {}, inside its pickle, so no tensor can be read", source.size()),
      .file = source.name(),
      .offset_bytes = source.size()};
}

// False if the source ends early.
bool load_whole(const pickle::Document& document, const lens::Source& source, lens::Catalog& catalog,
                const std::function<void()>& load) {
  try {
    load_checking_imports(document, source, catalog, load);
    return true;
  } catch (const pickle::EndsEarly&) {
    return false;
  }
}

// Python stops at the end of the first object, but its caller can go on.
void check_rest(const lens::Source& source, std::uint64_t offset, lens::Catalog& catalog) {
  if (offset >= source.size()) return;
  const std::string rest = source.read_some(offset, 256);
  if (!rest.starts_with('\x80') && !has_legacy_magic(rest) && !pickle::begins_without_protocol(rest))
    return Payloads(catalog).add_rest(source, offset);
  throw lens::unsupported(
      fmt::format("{} holds several saved objects in a row, the second at byte {}. Save each to a file of its own.",
                  source.name(), offset));
}

}  // namespace

bool has_legacy_magic(std::string_view head) {
  head = head.substr(0, magic_window);
  return (head.starts_with('\x80') && head.find(magic) != std::string_view::npos) ||
         (head.starts_with('L') && head.substr(1).starts_with(magic_digits));
}

void LegacyFile::load(const lens::Source& source) {
  pickle::Input input(source, 0);
  const std::string_view number = document.load(input).text();
  if (number != magic && number != magic_digits) throw lens::damaged("torch's magic number is not there");
  if (document.load(input).integer() != format_version) throw lens::damaged("the format's version is not 1001");
  document.load(input);  // Describes the writer's machine. The data is little-endian whatever it says.
  root = &document.load(input);
  const pickle::Node& keys = document.load(input);

  std::unordered_map<std::string_view, torch::StorageRef> refs;
  for (const pickle::Node* id : document.persistent_ids()) {
    if (!torch::is_storage(*id)) continue;
    const torch::StorageRef ref = torch::read_storage(*id);
    refs.emplace(ref.key, ref);
  }
  expected_bytes = input.position();
  for (const pickle::Node* key : keys.items()) {
    const auto found = refs.find(key->text());
    if (found == refs.end()) throw lens::damaged(fmt::format("the pickle does not describe storage '{}'", key->text()));
    const torch::StorageRef& ref = found->second;
    const std::uint64_t start = expected_bytes;
    const std::uint64_t data_offset = lens::checked_add(start, sizeof(std::uint64_t));
    expected_bytes = lens::checked_add(data_offset, ref.size_bytes);
    if (expected_bytes > source.size()) continue;
    const zip::Member member{
        fmt::format("data/{}", ref.key), start, data_offset, expected_bytes, ref.size_bytes, ref.size_bytes};
    storages.add(ref.key, {source, member, false, ref.size_bytes / ref.type->bytes()});
  }
}

void describe_legacy(const lens::Source& source, lens::Catalog& catalog) {
  LegacyFile file;
  lens::Finding finding = cut_pickle(source);
  const bool has_pickles = load_whole(file.document, source, catalog, [&] { file.load(source); });
  if (has_pickles) check_rest(source, file.expected_bytes, catalog);
  if (file.root != nullptr) {
    add_metadata(*file.root, catalog);
    finding.tensors = add_tensors({file.document, *file.root, source}, file.storages, catalog);
  }
  if (file.expected_bytes > source.size()) {
    finding.length_bytes = file.expected_bytes - source.size();
    finding.message = fmt::format("the file ends at byte {} of {}", source.size(), file.expected_bytes);
  } else if (has_pickles) {
    if (finding.tensors.empty()) return;
    finding = {lens::rule_id::malformed, "the file lists no data for some of its tensors", "", finding.tensors,
               source.name()};
  }
  catalog.add(finding);
}

void describe_plain_pickle(const lens::Source& source, lens::Catalog& catalog) {
  pickle::Document document;
  pickle::Input input(source, 0);
  const pickle::Node* root = nullptr;
  const auto refuse_joblib = [&](const pickle::Node& object, pickle::Input& /*input*/) {
    if (!object.callable().path().starts_with("joblib.numpy_pickle.")) return;
    throw lens::unsupported(source.name() +
                            " was written by joblib, not by torch or pickle. Read it with --format joblib.");
  };
  if (!load_whole(document, source, catalog, [&] { root = &document.load(input, refuse_joblib); })) {
    return catalog.add(cut_pickle(source));
  }
  check_rest(source, input.position(), catalog);
  add_metadata(*root, catalog);
  Storages none;
  std::vector<std::string> lost = add_tensors({document, *root, source}, none, catalog);
  if (lost.empty()) return;
  catalog.add(lens::Finding{lens::rule_id::malformed, "the pickle refers to storages that are not in this file",
                            "If this is a data.pkl out of an archive, check the archive itself.", std::move(lost),
                            source.name()});
}

}  // namespace pth
