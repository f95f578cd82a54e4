#include "subclass_records.hpp"

#include <set>

#include "lib/json_walk/json.hpp"
#include "lib/subclasses/subclasses.hpp"

namespace safetensors {

void add_subclass_records(const lens::Source& source, const Header& header, lens::Catalog& catalog) {
  constexpr std::size_t max_record_bytes = 64 << 10;  // a hundred times the usual
  if (!header.metadata.contains("tensor_names")) return;
  std::set<std::string_view> names;
  for (const Entry& entry : header.entries) names.insert(entry.name);
  std::string members;
  for (const auto& [name, record] : header.metadata) {
    // Every shard has the records of the whole model.
    const std::string stem = subclasses::flat_stem(name);
    const auto part = names.lower_bound(stem);
    if (part == names.end() || !part->starts_with(stem) || record.size() > max_record_bytes) continue;
    if (!json_walk::Json::parse(record)["_tensor_data_names"]) continue;
    members.append(members.empty() ? "{" : ",").append(json_walk::quoted(name)).append(":").append(record);
  }
  if (!members.empty()) catalog.add(lens::Document{subclasses::document_name, "", source.name(), members + '}'});
}

}  // namespace safetensors
