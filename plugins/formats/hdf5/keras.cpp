#include "formats/hdf5/keras.hpp"

#include <fmt/core.h>

#include <map>
#include <set>

#include "common/folding/wording.hpp"
#include "common/json_walk/json_walk.hpp"
#include "common/zip/zip.hpp"
#include "formats/hdf5/file.hpp"

namespace hdf5 {
namespace {

constexpr std::string_view weights_member = "model.weights.h5";
constexpr std::uint64_t max_document_bytes = 64 << 20;
constexpr std::size_t max_members_before_weights = 64;
constexpr std::size_t max_shard_files = 100'000;

// Nothing if the directory is lost or damaged.
std::optional<std::vector<zip::Member>> directory_of(const lens::Source& source) {
  try {
    if (const auto end = zip::find_end(source)) return zip::read_directory(source, *end);
  } catch (const lens::Error& error) {
    if (error.status() != LENS_DAMAGED) throw;
  }
  return std::nullopt;
}

void verify_member(const lens::Source& source, const zip::Member& member, lens::Catalog& catalog) {
  if (member.size_bytes > max_document_bytes) return catalog.add_left_out(member.name, "it is too large to verify");
  lens::Finding finding{
      .rule = "checksum-mismatch",
      .message = fmt::format("{} in the archive is not what was saved: its CRC-32 differs", member.name),
      .file = source.name(),
      .offset_bytes = member.header_offset,
      .length_bytes = member.end_offset - member.header_offset};
  try {
    const lens::Source content = zip::open(source, member);
    const std::uint32_t crc = zip::crc32(content);
    content.rest();
    if (crc == member.crc) return;
  } catch (const lens::Error& error) {
    if (error.status() != LENS_DAMAGED) throw;
    finding.rule = "malformed";
    finding.message = error.what();
  }
  catalog.add(finding);
}

File whole_member(const lens::Source& source, const zip::Member& member) {
  return {zip::open(source, member), member.method == zip::stored ? zip::locate(source, member) : lens::unknown,
          member.crc};
}

// Without the directory, the members are found one after the other.
void describe_remains(const lens::Source& source, lens::Catalog& catalog) {
  lens::Finding fault{.rule = "truncated",
                      .message = fmt::format("the archive ends after {} bytes, without its ZIP directory",
                                             lens::folding::with_commas(source.size())),
                      .file = source.name(),
                      .offset_bytes = source.size()};
  if (source.read_some(source.size() - std::min<std::uint64_t>(source.size(), 22), 4) == zip::end_signature) {
    fault = {.rule = "malformed", .message = "the archive's ZIP directory is damaged", .file = source.name()};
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

// For each file, the groups that it should hold, as the start of their tensors' names.
class ShardMap : public json_walk::Visitor {
 public:
  void visit(const json_walk::Value& value) override {
    if (value.depth == 1) in_map_ = value.key == "weight_map";
    if (!in_map_ || value.depth < 2) return;
    if (value.depth == 2) {
      group_ = value.key.substr(value.key.starts_with('/') ? 1 : 0);
      std::ranges::replace(group_, '/', '.');
    }
    if (value.type != json_walk::Type::string) return;
    held_bytes_ += group_.size();
    if (held_bytes_ > max_document_bytes || files_.size() > max_shard_files) {
      throw lens::unsupported(fmt::format("it lists more than {} files or {} MiB of names, which is the limit.",
                                          max_shard_files, max_document_bytes >> 20));
    }
    files_[std::string(value.text)].insert(group_);
  }

  [[nodiscard]] const std::map<std::string, std::set<std::string>>& files() const { return files_; }

 private:
  std::map<std::string, std::set<std::string>> files_;
  std::string group_;
  std::uint64_t held_bytes_ = 0;
  bool in_map_ = false;
};

void add_shard(const std::string& file, const lens::Part& part, std::set<std::string> groups, lens::Catalog& catalog) {
  if (!part.exists()) {
    return catalog.add(lens::Finding{.rule = "missing-shard",
                                     .message = fmt::format("{} is absent. The map lists {} in it.", file,
                                                            lens::folding::counted(groups.size(), "layer")),
                                     .tensors = {groups.begin(), groups.end()},
                                     .file = part.name()});
  }
  for (const std::string_view name : part.tensor_names()) groups.erase(std::string(name.substr(0, name.rfind('.'))));
  catalog.adopt(part);
  if (groups.empty() || part.is_damaged()) return;
  catalog.add(lens::Finding{.rule = "missing-tensor",
                            .message = fmt::format("{} lacks {} that the map lists in it.", file,
                                                   lens::folding::counted(groups.size(), "layer")),
                            .tensors = {groups.begin(), groups.end()},
                            .file = part.name()});
}

}  // namespace

bool is_keras_archive(const lens::Target& target) {
  const std::string_view head = target.head();
  if (head.starts_with(zip::local_signature) && head.find("{\"keras_version\"") != std::string_view::npos) return true;
  if (!head.starts_with(zip::local_signature) && !target.file_name().ends_with(".keras")) return false;
  if (target.source().size() == lens::unknown) return false;
  const auto members = directory_of(target.source());
  return members && std::ranges::find(*members, weights_member, &zip::Member::name) != members->end();
}

void describe_archive(const lens::Source& source, lens::Catalog& catalog) {
  const auto members = directory_of(source);
  if (!members) return describe_remains(source, catalog);
  const auto has = [&](std::string_view name) { return std::ranges::count(*members, name, &zip::Member::name) > 0; };
  if (!has(weights_member) && (has("model.weights.npz") || !(has("config.json") && has("metadata.json")))) {
    throw lens::unsupported(
        fmt::format("{} is a ZIP archive without {}. Save the model with Keras's default weights format.",
                    source.name(), weights_member));
  }
  for (const zip::Member& member : *members) {
    if (member.name == "config.json" || member.name == "metadata.json") verify_member(source, member, catalog);
  }
  const auto weights = std::ranges::find(*members, weights_member, &zip::Member::name);
  if (weights == members->end()) throw lens::damaged(fmt::format("the archive has no {}", weights_member));
  describe_file(whole_member(source, *weights), catalog);
}

bool is_shard_map(const lens::Target& target) {
  const std::string_view head = target.head();
  return head.starts_with('{') &&
         (target.file_name().ends_with(".weights.json") || (head.find("\"weight_map\"") != std::string_view::npos &&
                                                            head.find(".weights.h5\"") != std::string_view::npos));
}

void describe_shards(const lens::Target& target, lens::Catalog& catalog) {
  const lens::Source source = target.source();
  if (source.size() > max_document_bytes) {
    throw lens::unsupported(fmt::format("a map of shards has at most {} MiB.", max_document_bytes >> 20));
  }
  ShardMap map;
  if (const auto error = json_walk::walk(source.read(0, source.size()), map)) {
    catalog.add(lens::Finding{.rule = error->ends_early ? "truncated" : "malformed",
                              .message = "the map of shards is not valid JSON: " + error->cause,
                              .file = source.name(),
                              .offset_bytes = error->offset_bytes});
  }
  std::vector<std::string> files;
  for (const auto& [file, groups] : map.files()) {
    if (file.find('/') != std::string::npos || !file.ends_with(".h5")) {
      throw lens::damaged(
          fmt::format("the map names '{}', which is not an .h5 file beside it", file.substr(0, file.find('?'))));
    }
    // Maps that name each other would be opened without end.
    if (const auto shard = target.open(file); shard && shard->read_some(0, 1) == "{") {
      throw lens::damaged(fmt::format("the map names {}, which is JSON and not HDF5", file));
    }
    files.push_back(file);
  }
  const std::vector<lens::Part> parts = catalog.open_parts(files);
  for (std::size_t i = 0; i < files.size(); ++i) add_shard(files[i], parts[i], map.files().at(files[i]), catalog);
}

}  // namespace hdf5
