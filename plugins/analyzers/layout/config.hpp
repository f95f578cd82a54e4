// What config.json says about the lists. A setting that could describe several of them is held against none.
#pragma once

#include <lens/vocabulary/metadata.hpp>
#include <optional>
#include <unordered_map>

#include "lib/numbering/numbering.hpp"
#include "lists.hpp"

namespace lens::layout {

struct Setting {
  std::string key;  // "text_config.hidden_size"
  std::uint64_t value;
};

class Config {
 public:
  explicit Config(const Facts& facts) {
    constexpr std::string_view prefix = metadata_key::config_prefix;
    for (const auto& [key, json] : facts) {
      if (key.starts_with(prefix)) values_.emplace(key.substr(prefix.size()), json);
    }
  }

  [[nodiscard]] bool exists() const { return !values_.empty(); }
  [[nodiscard]] bool describes_an_adapter() const { return values_.contains("peft_type"); }

  // The first of these keys that is a positive whole number, in the section for the tower that `name` belongs to.
  [[nodiscard]] std::optional<Setting> find(std::string_view name, std::initializer_list<const char*> keys) const {
    for (const std::string& section : sections_for(name)) {
      for (const char* key : keys) {
        const auto found = values_.find(section + key);
        const auto value = found == values_.end() ? std::nullopt : numbering::number(found->second);
        if (value && *value > 0) return Setting{found->first, *value};
      }
    }
    return std::nullopt;
  }

  [[nodiscard]] std::optional<Setting> layer_count(const List& list) const {
    const auto own = mentions(list.stem, {"decoder"})
                         ? find(list.stem, {"decoder_layers", "num_decoder_layers", "decoder_num_hidden_layers"})
                         : find(list.stem, {"encoder_layers", "num_encoder_layers", "encoder_num_hidden_layers"});
    return own ? own : find(list.stem, {"num_hidden_layers", "n_layer", "n_layers", "num_layers", "depth"});
  }

  // Layers that predict further tokens may follow the model's own, and are often left out.
  [[nodiscard]] std::uint64_t optional_layers(const List& list) const {
    const auto setting = find(list.stem, {"num_nextn_predict_layers", "num_mtp_layers", "mtp_num_hidden_layers"});
    return setting ? setting->value : 0;
  }

  [[nodiscard]] std::optional<Setting> expert_count(const List& list) const {
    if (!has_word("experts expert", list.label())) return std::nullopt;
    return find(list.stem, {"n_routed_experts", "num_local_experts", "num_experts", "moe_num_experts"});
  }

 private:
  static std::vector<std::string> sections_for(std::string_view name) {
    if (mentions(name, {"vision", "visual"})) return {"vision_config."};
    if (mentions(name, {"audio"})) return {"audio_config."};
    return {"text_config.", ""};
  }

  std::unordered_map<std::string, std::string> values_;
};

}  // namespace lens::layout
