// Compares the settings that travel with two checkpoints.
#include <fmt/core.h>

#include <algorithm>
#include <lens/vocabulary/metadata.hpp>

#include "flat_config.hpp"
#include "steps.hpp"

namespace lens::diff {
namespace {

const Setting* setting_in(const FlatConfig::Table& table, const std::string& name) {
  const auto found = table.find(name);
  return found != table.end() ? &found->second : nullptr;
}

class ConfigPair {
 public:
  ConfigPair(const FlatConfig& base, const FlatConfig& other, const ConfigKeys& keys, const Session& session)
      : base_(base), other_(other), keys_(keys), session_(session) {}

  void compare(ConfigDifference& result) const {
    for (const auto& [name, setting] : base_.by_name) compare(name, &setting, setting_in(other_.by_name, name), result);
    for (const auto& [name, setting] : other_.by_name) {
      if (!base_.by_name.contains(name)) compare(name, nullptr, &setting, result);
    }
    for (const auto& [path, setting] : base_.overridden) {
      if (const Setting* counterpart = setting_in(other_.overridden, path))
        compare(path, &setting, counterpart, result);
    }
  }

 private:
  void compare(const std::string& name, const Setting* base, const Setting* other, ConfigDifference& result) const {
    const Setting& seen = other != nullptr ? *other : *base;
    const bool has_both = base != nullptr && other != nullptr;
    if (has_both ? base->value == other->value : seen.is_object || seen.is_null) return;
    if (is_ignored(keys_, seen.path, session_) || is_switched_off(name)) return;
    const auto fits = [&](const ConfigKeys::Globs& globs) {
      return fits_any(globs, name, session_) || fits_any(globs, seen.path, session_);
    };
    if (seen.is_path && (base == nullptr || base->is_path) && !fits(keys_.keep)) return;

    bool is_decided = has_both && !((base->is_null || other->is_null) && fits(keys_.derived));
    std::vector<std::string> defaults;
    for (const ConfigKeys::Default& entry : keys_.defaults) {
      if (!fits_any(entry.match, seen.path, session_)) continue;
      is_decided = true;
      defaults.insert(defaults.end(), entry.values.begin(), entry.values.end());
    }
    const auto is_default = [&](const Setting* setting) {
      return setting == nullptr || setting->is_null || std::ranges::count(defaults, setting->value) > 0;
    };
    if (!defaults.empty() && is_default(base) && is_default(other)) return;
    if (is_decided) {
      const auto shown = [](const Setting* setting) { return setting != nullptr ? setting->shown : "unset"; };
      result.changes.push_back({shown_path(seen.path), shown(base), shown(other), fingerprint(base, other)});
    } else if (!seen.is_object && (base == nullptr || !base->is_object)) {
      result.undecided.push_back(shown_path(seen.path));
    }
  }

  // `use_sliding_window: false` takes the meaning from `sliding_window`.
  [[nodiscard]] bool is_switched_off(const std::string& name) const {
    const std::string flag = std::string(name).insert(name.rfind('.') + 1, "use_");
    return std::ranges::all_of(std::array{&base_, &other_}, [&](const FlatConfig* config) {
      const Setting* setting = setting_in(config->by_name, flag);
      return setting != nullptr && setting->value == "false";
    });
  }

  // Tells changes apart whose values are not shown, and is too short to give those away.
  static std::uint16_t fingerprint(const Setting* base, const Setting* other) {
    std::uint32_t hash = 2166136261;  // FNV-1a
    for (const Setting* setting : {base, other}) {
      for (const char c : setting != nullptr ? setting->value : "")
        hash = (hash ^ static_cast<unsigned char>(c)) * 16777619;
    }
    return static_cast<std::uint16_t>(hash ^ (hash >> 16));
  }

  const FlatConfig& base_;
  const FlatConfig& other_;
  const ConfigKeys& keys_;
  const Session& session_;
};

// Those of one kind, without the parts of a folder that --include and --exclude leave out.
std::vector<Document> selected_documents(const Input& input, std::string_view name) {
  std::vector<Document> documents = input.documents();
  std::erase_if(documents, [&](const Document& document) { return document.name != name; });
  if (documents.empty()) return documents;
  std::map<std::string_view, bool> is_left_out;
  for (const Member& tensor : input.weights())
    is_left_out.try_emplace(tensor.prefix(), true).first->second &= !tensor.is_selected();
  std::erase_if(documents, [&](const Document& document) { return is_left_out[document.prefix]; });
  return documents;
}

}  // namespace

std::vector<ConfigDifference> compare_configs(const Inputs& inputs, const ConfigKeys& keys) {
  std::vector<ConfigDifference> differences;
  for (const char* name : {document_name::config, document_name::adapter_config, document_name::gguf}) {
    const std::vector<Document> bases = selected_documents(inputs.base, name);
    const std::vector<Document> others = selected_documents(inputs.other, name);
    const bool are_alone = bases.size() == 1 && others.size() == 1;
    for (const auto& [own, opposite] : {std::pair{&bases, &others}, std::pair{&others, &bases}}) {
      for (const Document& document : *own) {
        if (!are_alone && std::ranges::count(*opposite, document.prefix, &Document::prefix) == 0)
          differences.push_back({.file = "", .name = std::string(document.prefix) + name, .undecided = {all_keys}});
      }
    }
    for (const Document& other : others) {
      const auto base = are_alone ? bases.begin() : std::ranges::find(bases, other.prefix, &Document::prefix);
      if (base == bases.end() || base->json == other.json) continue;
      ConfigDifference result{std::string(other.file), std::string(other.prefix) + name};
      const auto before = FlatConfig::read(base->json, keys, inputs.session);
      const auto after = FlatConfig::read(other.json, keys, inputs.session);
      if (before && after) {
        ConfigPair(*before, *after, keys, inputs.session).compare(result);
      } else {
        inputs.session.add_failure(unsupported(
            fmt::format("{} has too many or too long keys to be compared. Name the weights instead of their folder, or "
                        "list what is no setting under `diff: keys: ignore:`.",
                        before ? other.file : base->file)));
      }
      if (!result.changes.empty() || !result.undecided.empty()) differences.push_back(std::move(result));
    }
  }
  return differences;
}

}  // namespace lens::diff
