#include "origins.hpp"

#include <lens/vocabulary/metadata.hpp>

#include "lib/json_walk/json.hpp"

namespace lens::alignment {
namespace {

using json_walk::Json;

template <class Enum>
Enum choice_of(const Json& value, std::initializer_list<std::string_view> names, Enum otherwise) {
  const auto* const found = std::ranges::find(names, value.text());
  return found == names.end() ? otherwise : static_cast<Enum>(found - names.begin());
}

std::uint64_t natural_of(const Json& value, std::int64_t otherwise = 0) {
  return static_cast<std::uint64_t>(value.integer().value_or(otherwise));
}

Shape naturals_of(const Json& list) {
  Shape numbers;
  for (const Json& item : list.items()) numbers.push_back(natural_of(item));
  return numbers;
}

Parameter parameter_of(const Json& json) {
  Parameter parameter{.names = {},
                      .by = choice_of(json["by"], {"use", "name", "guess"}, Parameter::By::name),
                      .is_transposed = json["transposed"].is_true(),
                      .may_be_computed = json["may_be_computed"].is_true(),
                      .shape = naturals_of(json["shape"]),
                      .bands = naturals_of(json["bands"])};
  for (const Json& name : json["names"].items()) parameter.names.emplace_back(name.text());
  return parameter;
}

Origin origin_of(const Json& json, const std::string& prefix) {
  Origin origin{.kind = choice_of(json["kind"], {"weight", "table", "scale", "setting"}, Origin::Kind::weight),
                .is_generated = json["generated"].is_true(),
                .is_transposed = json["transposed"].is_true(),
                .holds_norm = choice_of(json["holds_norm"], {"no", "maybe", "yes"}, Origin::Norm::no),
                .opaque = std::string(json["opaque"].text()),
                .position = natural_of(json["position"]),
                .uses = natural_of(json["uses"], 1),
                .prefix = prefix};
  if (json["bias"]) origin.bias = prefix + std::string(json["bias"].text());
  if (json["module"]) origin.module = json["module"].text();
  for (const Json& source : json["sources"].items()) origin.sources.push_back(parameter_of(source));
  return origin;
}

}  // namespace

Origins origins_of(const Input& input) {
  Origins origins;
  for (const Document& document : input.documents()) {
    if (document.name != document_name::origins) continue;
    const std::string prefix(document.prefix);
    const Json json = Json::parse(document.json);
    for (const Json& entry : json.members()) origins[prefix + std::string(entry.key())] = origin_of(entry, prefix);
  }
  return origins;
}

}  // namespace lens::alignment
