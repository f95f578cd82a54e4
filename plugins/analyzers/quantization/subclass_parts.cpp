#include "subclass_parts.hpp"

#include <fmt/core.h>

#include "lib/json_walk/json.hpp"
#include "lib/subclasses/subclasses.hpp"

namespace lens::quantization {

void find_absent_subclass_parts(const Model& model, const Checkpoint& checkpoint, Faults& faults) {
  if (model.subclasses.empty()) return;
  std::unordered_set<std::string_view> names;
  for (const Member& member : checkpoint.members()) names.insert(member.name());
  std::unordered_map<std::string_view, const Weight*> by_module;
  for (const Weight* weight : model.weights) by_module.emplace(weight->module, weight);
  for (const Document& document : model.subclasses) {
    const json_walk::Json records = json_walk::Json::parse(document.json);
    for (const json_walk::Json& record : records.members()) {
      const std::string name = std::string(document.prefix).append(record.key());
      const std::string stem = subclasses::flat_stem(name);
      const auto is_stored = [&](const json_walk::Json& part) {
        return names.contains(stem + std::string(part.text()));
      };
      const std::vector<json_walk::Json>& parts = record["_tensor_data_names"].members();
      const auto absent = std::ranges::find_if_not(parts, is_stored);
      const auto weight = by_module.find(std::string_view(name).substr(0, name.rfind('.')));
      // A pickle has none under these names, and cannot lack one.
      if (absent == parts.end() || weight == by_module.end() || std::ranges::none_of(parts, is_stored)) continue;
      faults.add(*weight->second,
                 {cause::missing_part,
                  fmt::format("{} has no {}, which the file's metadata lists for it", name, absent->text())});
    }
  }
}

}  // namespace lens::quantization
