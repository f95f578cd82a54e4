#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include <lens/text.hpp>

#include "formats/hdf5/keras.hpp"
#include "lib/json_walk/json_walk.hpp"

namespace hdf5 {
namespace {

constexpr std::size_t max_shard_files = 100'000;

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
    if (held_bytes_ > max_document_bytes || files.size() > max_shard_files) {
      throw lens::unsupported(fmt::format("it lists more than {} files or {} MiB of names, which is the limit.",
                                          max_shard_files, max_document_bytes >> 20));
    }
    files[std::string(value.text)].insert(group_);
  }

  std::map<std::string, std::set<std::string>> files;

 private:
  std::string group_;
  std::uint64_t held_bytes_ = 0;
  bool in_map_ = false;
};

void add_shard(const std::string& file, const lens::Part& part, std::set<std::string> groups, lens::Catalog& catalog) {
  if (!part.exists()) {
    return catalog.add(lens::Finding{
        .rule = lens::rule_id::missing_shard,
        .message = fmt::format("{} is absent. The map lists {} in it.", file, lens::counted(groups.size(), "layer")),
        .tensors = {groups.begin(), groups.end()},
        .file = part.name()});
  }
  for (const std::string_view name : part.tensor_names()) groups.erase(std::string(name.substr(0, name.rfind('.'))));
  catalog.adopt(part);
  if (groups.empty() || part.is_damaged()) return;
  catalog.add(lens::Finding{
      .rule = lens::rule_id::missing_tensor,
      .message = fmt::format("{} lacks {} that the map lists in it.", file, lens::counted(groups.size(), "layer")),
      .tensors = {groups.begin(), groups.end()},
      .file = part.name()});
}

}  // namespace

bool is_shard_map(const lens::Target& target) {
  const std::string_view head = target.head();
  return head.starts_with('{') && (has_map_name(target) || (head.find("\"weight_map\"") != std::string_view::npos &&
                                                            head.find(".weights.h5\"") != std::string_view::npos));
}

void describe_shards(const lens::Target& target, lens::Catalog& catalog) {
  const lens::Source source = target.source();
  if (source.size() > max_document_bytes) {
    throw lens::unsupported(fmt::format("a map of shards has at most {} MiB.", max_document_bytes >> 20));
  }
  ShardMap map;
  if (const auto error = json_walk::walk(source.read(0, source.size()), map, json_walk::Dialect::python)) {
    if (error->is_limit) throw lens::unsupported(fmt::format("{} is not read: {}.", source.name(), error->cause));
    catalog.add(lens::Finding{.rule = error->ends_early ? lens::rule_id::truncated : lens::rule_id::malformed,
                              .message = "the map of shards is not valid JSON: " + error->cause,
                              .file = source.name(),
                              .offset_bytes = error->offset_bytes});
  }
  std::vector<std::string> files;
  for (const auto& [file, groups] : map.files) {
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
  for (std::size_t i = 0; i < files.size(); ++i) add_shard(files[i], parts[i], map.files.at(files[i]), catalog);
}

}  // namespace hdf5
