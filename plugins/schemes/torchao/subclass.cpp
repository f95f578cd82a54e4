#include "subclass.hpp"

#include <fmt/core.h>

#include "lib/subclasses/subclasses.hpp"

namespace lens::torchao {
namespace {

// torchao has up to four records and six parts in a tensor.
constexpr std::size_t max_records = 16;
constexpr std::size_t max_parts = 64;

using Records = std::map<std::string, Json, std::less<>>;

Records records_in(const Survey& checkpoint) {
  Records records;
  for (const Document& document : checkpoint.documents()) {
    if (document.name != subclasses::document_name) continue;
    const Json listed = Json::parse(document.json);
    for (const Json& record : listed.members())
      records.try_emplace(fmt::format("{}{}", document.prefix, record.key()), record);
  }
  return records;
}

// Moves a record into the subclass, with those of its parts. `path` is empty or ends with a dot.
void gather(const Survey& checkpoint, Records& records, Records::iterator place, const std::string& path,
            Subclass& subclass) {
  const auto entry = records.extract(place);
  const std::string& name = entry.key();
  subclass.records.push_back(entry.mapped());
  for (const Json& part : entry.mapped()["_tensor_data_names"].members()) {
    if (subclass.stored.size() + subclass.absent.size() == max_parts) return;
    const std::string leaf(part.text());
    const std::string dotted = name.empty() ? leaf : fmt::format("{}.{}", name, leaf);
    std::optional<Tensor> tensor = checkpoint.find(dotted);
    subclass.is_pickled |= tensor.has_value();
    if (!tensor) tensor = checkpoint.find(subclasses::flat_stem(name) + leaf);
    if (tensor) {
      subclass.stored.emplace_back(path + leaf, *tensor);
    } else if (const auto inner = records.find(dotted);
               inner != records.end() && subclass.records.size() < max_records) {
      gather(checkpoint, records, inner, path + leaf + '.', subclass);
    } else {
      subclass.absent.push_back(leaf);
    }
  }
}

}  // namespace

const Json& Subclass::attribute(std::string_view key) const {
  static const Json none;
  for (const Json& record : records) {
    if (const Json& value = record["_data"][key]) return value["_data"] ? value["_data"] : value;
  }
  return none;
}

Shape Subclass::sizes(std::string_view key) const {
  Shape found;
  for (const Json& size : attribute(key).members()) {
    const std::int64_t length = size.integer().value_or(0);
    if (length < 1 || found.size() == LENS_MAX_RANK) return {};
    found.push_back(static_cast<std::uint64_t>(length));
  }
  return found;
}

std::vector<Subclass> subclasses_in(const Survey& checkpoint) {
  std::vector<Subclass> found;
  // A name sorts before those of its parts.
  for (Records records = records_in(checkpoint); !records.empty();) {
    Subclass& subclass = found.emplace_back(Subclass{records.begin()->first});
    gather(checkpoint, records, records.begin(), "", subclass);
  }
  for (const Tensor& tensor : checkpoint.tensors()) {
    if (!tensor.name().ends_with("qdata") || leaf_of(tensor.name()) != "_weight_qdata") continue;
    Subclass& subclass = found.emplace_back(Subclass{std::string(prefix_of(tensor.name())) + "weight"});
    for (const char* leaf : {"qdata", "scale", "zero_point", "scale_and_zero"}) {
      if (const auto part = checkpoint.find(subclasses::flat_stem(subclass.name) + leaf))
        subclass.stored.emplace_back(leaf, *part);
    }
  }
  return found;
}

}  // namespace lens::torchao
