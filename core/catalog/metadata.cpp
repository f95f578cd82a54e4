#include "catalog/metadata.hpp"

#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>

#include <lens/vocabulary/metadata.hpp>

#include "support/text.hpp"

namespace lens::core {
namespace {

// This also limits how deep a document is followed.
constexpr std::size_t max_name_bytes = 200;

// An expression would read a hyphen as a minus.
std::string spellable(std::string name) {
  std::ranges::replace(name, '-', '_');
  return name;
}

void add_numbers(const std::string& name, const nlohmann::json& value, std::map<std::string, double>& numbers) {
  if (name.size() > max_name_bytes) return;
  if (value.is_structured()) {
    for (const auto& member : value.items()) add_numbers(name + '.' + spellable(member.key()), member.value(), numbers);
  } else if (value.is_number()) {
    numbers[name] = value.get<double>();
  } else if (value.is_boolean()) {
    numbers[name] = value.get<bool>() ? 1 : 0;
  } else if (value.is_string()) {
    // A safetensors header holds only text, and JSON has no number for "inf".
    const auto& text = value.get_ref<const std::string&>();
    double number = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    if (error == std::errc() && end == text.data() + text.size() && !std::isnan(number)) numbers[name] = number;
  }
}

}  // namespace

const std::vector<std::string>& plain_metadata_names() {
  static const std::vector<std::string> names{metadata_key::epoch, metadata_key::global_step, metadata_key::step,
                                              metadata_key::loss};
  return names;
}

Metadata::Metadata(const Checkpoint& checkpoint) {
  const auto add = [&](const std::string& name, const std::string& json) {
    add_numbers(spellable(name), nlohmann::json::parse(json, nullptr, false), numbers_);
  };
  for (const auto& [key, json] : checkpoint.metadata) add(key, json);
  for (const DocumentEntry& document : checkpoint.documents)
    add(*documents_.insert(spellable(document.prefix + document.name)).first, document.json);
}

double Metadata::number(const std::string& name, const Tensor& tensor) const {
  const std::string_view header = metadata_key::header_prefix;
  for (const std::string& prefix : {spellable(tensor.name.substr(0, tensor.prefix_bytes)), std::string()}) {
    auto found = numbers_.find(prefix + name);
    if (found == numbers_.end() && name.starts_with(header)) found = numbers_.find(prefix + name.substr(header.size()));
    if (found != numbers_.end()) return found->second;
    // The config of the whole says nothing about a part that has its own.
    if (documents_.contains(prefix + name.substr(0, name.find('.')))) break;
  }
  return NAN;
}

std::string Metadata::hint(const std::string& name) const {
  const auto last_word = [](const std::string& dotted) { return dotted.substr(dotted.rfind('.') + 1); };
  const auto is_in_a_name = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '.'; };
  std::vector<std::string> names;
  for (const auto& [key, value] : numbers_) {
    if (!std::ranges::all_of(key, is_in_a_name)) continue;
    const bool needs_prefix = key.find('.') == std::string::npos && !contains(plain_metadata_names(), key);
    names.push_back(needs_prefix ? metadata_key::header_prefix + key : key);
  }
  // The same key elsewhere is nearer than another key in the same place.
  std::vector<std::string> words;
  std::ranges::transform(names, std::back_inserter(words), last_word);
  const std::optional<std::string> word = nearest(last_word(name), words);
  if (!word) {
    const bool lacks_config =
        name.starts_with(metadata_key::config_prefix) &&
        std::ranges::none_of(documents_, [](const std::string& kind) { return kind.ends_with(document_name::config); });
    return lacks_config ? ". A config is read only if the target is its folder" : "";
  }
  std::erase_if(names, [&](const std::string& other) { return last_word(other) != *word; });
  return fmt::format(". The nearest is '{}'", nearest(name, names).value_or(names.front()));
}

}  // namespace lens::core
