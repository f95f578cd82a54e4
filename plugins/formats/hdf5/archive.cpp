#include <fmt/core.h>

#include <algorithm>
#include <map>

#include <lens/text.hpp>

#include "formats/hdf5/file.hpp"
#include "formats/hdf5/keras.hpp"
#include "lib/encoding/encoding.hpp"
#include "lib/file_names/file_names.hpp"
#include "lib/json_walk/json_walk.hpp"
#include "lib/zip/zip.hpp"

namespace hdf5 {
namespace {

constexpr std::string_view weights_member = "model.weights.h5";
constexpr std::string_view config_member = "config.json";
constexpr std::uint64_t max_other_bytes = std::uint64_t{4} << 30;
constexpr std::size_t max_members_before_weights = 64;

bool is_as_saved(const lens::Source& source, const zip::Member& member, lens::Catalog& catalog) {
  lens::Finding finding =
      zip::finding_on(source, member, lens::rule_id::checksum_mismatch,
                      fmt::format("{} in the archive is not what was saved: its CRC-32 differs", member.name));
  try {
    const lens::Source content = zip::open(source, member);
    const std::uint32_t crc = zip::crc32(content);
    content.rest();
    if (crc == member.crc) return true;
    finding.key += fmt::format(":{:08x}", crc);
  } catch (const lens::Error& error) {
    if (error.status() != LENS_DAMAGED) throw;
    finding.rule = lens::rule_id::malformed;
    finding.message = error.what();
  }
  catalog.add(finding);
  return false;
}

void check_json(const lens::Source& source, const zip::Member& member, lens::Catalog& catalog) {
  if (member.size_bytes > max_document_bytes) {
    return catalog.add_unchecked(fmt::format("{} in {} is above the limit of {} MiB for JSON", member.name,
                                             source.name(), max_document_bytes >> 20));
  }
  const lens::Source content = zip::open(source, member);
  const std::string text = content.read(0, member.size_bytes);
  content.rest();
  // Keras hands the bytes to json.loads, which then takes any form of Unicode.
  const auto error = json_walk::check(encoding::to_utf8(text), json_walk::Dialect::python);
  // Being beyond the limits of lens is no fault: no config holds a weight.
  if (!error || error->is_limit) return;
  catalog.add(lens::Finding{.rule = error->ends_early ? lens::rule_id::truncated : lens::rule_id::malformed,
                            .message = fmt::format("{} in the archive is not JSON: {}", member.name, error->cause),
                            .file = source.name(),
                            .offset_bytes = member.header_offset,
                            .key = member.name});
}

// A layer may keep arrays of its own among its assets.
void add_asset_weights(const lens::Source& source, const zip::Member& member, lens::Catalog& catalog) {
  const lens::Source content = zip::open(source, member);
  try {
    std::string prefix = member.name.substr(0, member.name.rfind('.') + 1);
    std::ranges::replace(prefix, '/', '.');
    catalog.adopt(catalog.open_nested(content), prefix);
  } catch (const lens::Error& error) {
    if (error.status() != LENS_UNSUPPORTED) throw;
    catalog.add_unchecked(fmt::format("{} in {} may hold weights: {}", member.name, source.name(), error.what()));
  }
  content.rest();
}

// Keras unpacks every member, and gives each layer its folder under assets/.
void add_other_member(const lens::Target& target, const zip::Member& member, lens::Catalog& catalog) {
  const lens::Source source = target.source();
  if (!is_as_saved(source, member, catalog)) return;
  const bool is_asset = member.name.starts_with("assets/");
  if (member.name == config_member || (is_asset && member.name.ends_with(".json"))) check_json(source, member, catalog);
  if (is_asset && file_names::is_weights(member.name, target.file_types())) add_asset_weights(source, member, catalog);
}

File whole_member(const lens::Source& source, const zip::Member& member) {
  return {zip::open(source, member), member.method == zip::stored ? zip::locate(source, member) : lens::unknown,
          member.crc};
}

// Without the directory, the members are found one after the other.
void describe_remains(const lens::Source& source, lens::Catalog& catalog) {
  lens::Finding fault{.rule = lens::rule_id::truncated,
                      .message = fmt::format("the archive ends after {} bytes, without its ZIP directory",
                                             lens::with_commas(source.size())),
                      .file = source.name(),
                      .offset_bytes = source.size()};
  if (source.read_some(source.size() - std::min<std::uint64_t>(source.size(), 22), 4) == zip::end_signature) {
    fault = {
        .rule = lens::rule_id::malformed, .message = "the archive's ZIP directory is damaged", .file = source.name()};
  }
  std::optional<zip::Member> member = zip::read_local_header(source, 0);
  for (std::size_t i = 0; member && member->name != weights_member; ++i) {
    if (i == max_members_before_weights || !zip::read_to_end(source, *member)) return catalog.add(fault);
    member = zip::read_local_header(source, member->end_offset);
  }
  if (!member || member->method != zip::stored) return catalog.add(fault);
  // The sizes in the header are written last, so a killed save has none.
  const std::uint64_t rest = source.size() - member->data_offset;
  const std::uint64_t length = member->stored_bytes == 0 ? rest : std::min(rest, member->stored_bytes);
  describe_file({source.slice(member->data_offset, length), member->data_offset, std::nullopt, fault}, catalog);
}

}  // namespace

bool is_keras_archive(const lens::Target& target) {
  const std::string_view head = target.head();
  if (head.starts_with(zip::local_signature) && head.find("{\"keras_version\"") != std::string_view::npos) return true;
  if (!head.starts_with(zip::local_signature) && !target.file_name().ends_with(".keras")) return false;
  if (target.source().size() == lens::unknown) return false;
  const auto members = zip::directory_of(target.source());
  const auto has = [&](std::string_view name) { return std::ranges::count(*members, name, &zip::Member::name) > 0; };
  // A zipped folder may hold weights of that name too.
  return members && has(weights_member) && (target.file_name().ends_with(".keras") || has("metadata.json"));
}

void describe_archive(const lens::Target& target, lens::Catalog& catalog) {
  const lens::Source source = target.source();
  const auto members = zip::directory_of(source);
  if (!members) return describe_remains(source, catalog);
  const auto has = [&](std::string_view name) { return std::ranges::count(*members, name, &zip::Member::name) > 0; };
  if (!has(weights_member) && (has("model.weights.npz") || !(has("config.json") && has("metadata.json")))) {
    throw lens::unsupported(
        fmt::format("{} is a ZIP archive without {}. Save the model with Keras's default weights format.",
                    source.name(), weights_member));
  }
  // Of two members with one name, Python takes the last.
  std::map<std::string_view, const zip::Member*> by_name;
  for (const zip::Member& member : *members) by_name[member.name] = &member;
  std::uint64_t bytes_left = max_other_bytes;
  for (const auto& [name, member] : by_name) {
    if (name == weights_member) continue;
    if (member->size_bytes > bytes_left) {
      catalog.add_unchecked(
          fmt::format("{} has more than the limit of {} GiB beside its weights", source.name(), max_other_bytes >> 30));
      break;
    }
    bytes_left -= member->size_bytes;
    add_other_member(target, *member, catalog);
  }
  for (const std::string_view name : {config_member, weights_member}) {
    if (has(name)) continue;
    catalog.add(lens::Finding{.rule = lens::rule_id::malformed,
                              .message = fmt::format("the archive has no {}", name),
                              .file = source.name(),
                              .key = std::string(name)});
  }
  if (has(weights_member)) describe_file(whole_member(source, *by_name.at(weights_member)), catalog);
}

}  // namespace hdf5
