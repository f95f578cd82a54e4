#include "formats/dcp/hugging_face.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "formats/dcp/metadata.hpp"
#include "lib/file_names/file_names.hpp"
#include "lib/json_walk/json.hpp"
#include "lib/safetensors/header.hpp"

namespace dcp::hugging_face {
namespace {

constexpr std::string_view shard_prefix = "shard-";

// From {name: {"saved_offsets": [...]}}.
std::map<std::string, lens::Shape> origins_in(const safetensors::Header& header) {
  std::map<std::string, lens::Shape> origins;
  const auto text = header.metadata.find("DCP_SHARDING_INFO");
  if (text == header.metadata.end()) return origins;
  const json_walk::Json info = json_walk::Json::parse(text->second);
  for (const json_walk::Json& tensor : info.members()) {
    if (!tensor["saved_offsets"]) continue;
    lens::Shape origin;
    for (const json_walk::Json& offset : tensor["saved_offsets"].members()) {
      if (const std::int64_t index = offset.integer().value_or(-1); index >= 0)
        origin.push_back(static_cast<std::uint64_t>(index));
    }
    origins[std::string(tensor.key())] = std::move(origin);
  }
  return origins;
}

void add_entries(Plan& plan, const safetensors::Header& header) {
  DataFile& file = plan.files.front();
  std::map<std::string, lens::Shape> origins = origins_in(header);
  for (const safetensors::Entry& entry : header.entries) {
    if (entry.is_lost) continue;
    const lens::Storage range = safetensors::storage_of(*file.source, header, entry);
    const Item item{0, Coding::raw, range.offset_bytes, range.length_bytes};
    file.needed_bytes = std::max(file.needed_bytes, item.end());
    if (const auto found = origins.find(entry.name);
        found != origins.end() && found->second.size() == entry.shape.size()) {
      lens::Shape& origin = found->second;
      // Torch counts this type's bytes, and the header its values.
      if (entry.dtype == "F4" && !origin.empty()) origin.back() *= 2;
      plan.tensors.push_back({safetensors::tensor_of(entry), nullptr, {{origin, entry.shape, item}}});
    } else if (plan.cause_of_gaps == nullptr) {
      plan.cause_of_gaps =
          plan.report({.rule = lens::rule_id::malformed,
                       .message = fmt::format("DCP_SHARDING_INFO does not say where '{}' belongs", entry.name),
                       .file = file.source->name()});
    }
  }
}

Plan read_shard(const Folder& folder, const std::string& name) {
  Plan plan;
  const auto source = folder.open(name);
  plan.files.push_back({name, 0, source});
  // Opening the plan's files reports these two.
  if (!source || find_lfs_pointer(*source)) return plan;
  const safetensors::Header header = safetensors::read_header(*source);
  for (lens::Finding finding : header.findings) {
    finding.tensors.clear();
    plan.cause_of_gaps = plan.report(std::move(finding));
  }
  add_entries(plan, header);
  return plan;
}

// An empty chunk's origin may lie past the end, so it counts only for a tensor that has no other.
void infer_shapes(std::vector<Plan>& shards) {
  const auto is_empty = [](const Chunk& chunk) { return std::ranges::count(chunk.extent, 0U) > 0; };
  std::map<std::string, lens::Shape> shapes;
  for (Plan& shard : shards) {
    for (Tensor& tensor : shard.tensors) {
      std::erase_if(tensor.chunks, is_empty);
      for (const Chunk& chunk : tensor.chunks) {
        lens::Shape& shape = shapes.try_emplace(tensor.spec.name, chunk.extent).first->second;
        for (std::size_t axis = 0; axis < std::min(shape.size(), chunk.extent.size()); ++axis) {
          shape[axis] = std::max(shape[axis], lens::checked_add(chunk.origin[axis], chunk.extent[axis]));
        }
      }
    }
  }
  for (Plan& shard : shards) {
    for (Tensor& tensor : shard.tensors) {
      const lens::Shape& shape = shapes.try_emplace(tensor.spec.name, tensor.spec.shape).first->second;
      if (shape.size() == tensor.spec.shape.size()) tensor.spec.shape = shape;
    }
  }
}

// A rank need not have a part of every file, but some rank has.
void report_missing_files(Plan& plan, const std::vector<std::string>& names, const Folder& folder) {
  std::set<std::uint32_t> numbers;
  std::uint32_t count = 0;
  for (const std::string& name : names) {
    const file_names::ShardName shard = file_names::as_shard(name).value();
    numbers.insert(shard.number);
    count = std::max(count, shard.count);
  }
  std::uint32_t absent = 1;
  while (numbers.contains(absent)) ++absent;
  if (absent > count) return;
  const std::string pattern = fmt::format("shard-*-model-{:05}-of-{:05}.safetensors", absent, count);
  plan.report({.rule = lens::rule_id::missing_shard,
               .message = fmt::format("no rank's {} is there, and nothing says which tensors it held", pattern),
               .file = folder.name_of(pattern)});
}

}  // namespace

bool is_shard(std::string_view name) {
  const auto shard = file_names::as_shard(name);
  if (!shard || !name.starts_with(shard_prefix) || !name.ends_with(".safetensors")) return false;
  const std::string_view rest = name.substr(shard_prefix.size());
  return shard->stem.ends_with("-model") && parse_number(rest.substr(0, rest.find('-')));
}

Plan read_shards(const Folder& folder, lens::Catalog& catalog) {
  std::vector<std::string> names;
  std::ranges::copy_if(folder.files(), std::back_inserter(names), is_shard);
  std::vector<Plan> shards(names.size());
  catalog.for_each(names.size(), [&](std::size_t i) { shards[i] = read_shard(folder, names[i]); });
  infer_shapes(shards);
  Plan plan = merge(std::move(shards));
  report_missing_files(plan, names, folder);
  return plan;
}

}  // namespace dcp::hugging_face
