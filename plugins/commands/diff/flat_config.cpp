#include "flat_config.hpp"

#include <algorithm>
#include <cctype>
#include <lens/text.hpp>

#include "lib/json_walk/json.hpp"

namespace lens::diff {
namespace {

using json_walk::Type;

constexpr std::size_t max_settings = 20'000;
constexpr std::size_t max_path_bytes = 400;
constexpr std::size_t max_shown_bytes = 80;

// A short name such as "gelu_pytorch_tanh". Paths have slashes, sentences have spaces, and tokens have long runs.
bool is_plain_word(std::string_view text) {
  constexpr std::size_t max_run = 19;
  std::size_t run = 0;
  for (const char c : text) {
    run = std::isalnum(static_cast<unsigned char>(c)) != 0 ? run + 1 : 0;
    if (run > max_run || (run == 0 && c != '_' && c != '-')) return false;
  }
  return !text.empty() && text.size() <= max_shown_bytes;
}

Setting setting_of(const json_walk::Json& json, bool is_unordered) {
  const auto as_it_is = [](const std::string& value) { return Setting{.path = "", .value = value, .shown = value}; };
  if (!json) return {.path = "", .value = "null", .shown = "null", .is_null = true};
  if (const auto flag = json.flag()) return as_it_is(*flag ? "true" : "false");
  if (const auto number = json.number()) return as_it_is(spelled(*number));
  // This is how transformers 5 writes what JSON has no number for.
  if (const std::string_view constant = json["__float__"].text(); !constant.empty())
    return as_it_is(constant == "Infinity" ? "inf" : constant == "-Infinity" ? "-inf" : "nan");
  if (json.type() == Type::string) {
    const std::string text(json.text());
    constexpr std::size_t max_word_bytes = 32;
    const bool is_shown = text.size() <= max_word_bytes && is_plain_word(text);
    const bool is_path =
        text.find_first_of("/\\") != std::string::npos && text.find_first_of("*|(") == std::string::npos;
    return {.path = "", .value = text, .shown = is_shown ? text : "a text", .is_path = is_path};
  }
  std::vector<std::string> values;
  std::vector<std::string> shown;
  for (const json_walk::Json& member : json.members()) {
    Setting item = setting_of(member, false);
    values.push_back(std::string(member.key()) + ':' + item.value);
    shown.push_back(std::move(item.shown));
  }
  if (is_unordered || json.type() == Type::object) {
    std::ranges::sort(values);
    std::ranges::sort(shown);
  }
  const std::string list = '[' + joined(shown) + ']';
  return {.path = "",
          .value = '[' + joined(values) + ']',
          .shown = list.size() <= max_shown_bytes ? list : "a list of " + std::to_string(shown.size())};
}

class Flattener {
 public:
  Flattener(const ConfigKeys& keys, const Session& session) : keys_(keys), session_(session) {}

  // False if a limit is reached.
  bool add_members(const json_walk::Json& parent, const std::string& prefix) {
    for (std::size_t i = 0; i < parent.members().size(); ++i) {
      const json_walk::Json& member = parent.members()[i];
      const std::string path = prefix + (parent.type() == Type::object ? std::string(member.key()) : std::to_string(i));
      if (++count_ > max_settings || path.size() > max_path_bytes || !add(member, path)) return false;
    }
    return true;
  }

  FlatConfig::Table table;

 private:
  bool add(const json_walk::Json& json, const std::string& path) {
    const auto is_object = [](const json_walk::Json& one) { return one.type() == Type::object && !one["__float__"]; };
    if (!is_object(json) && (json.type() != Type::array || std::ranges::none_of(json.members(), is_object))) {
      Setting& setting = table[path];
      setting = setting_of(json, json.type() == Type::array && fits_any(keys_.unordered, path, session_));
      setting.path = path;
      return true;
    }
    if (is_ignored(keys_, path, session_)) return true;
    table[path] = {.path = path, .value = "{}", .shown = "{...}", .is_object = true};
    return add_members(json, path + '.');
  }

  const ConfigKeys& keys_;
  const Session& session_;
  std::size_t count_ = 0;
};

void apply(const alignment::Rewrite& move, FlatConfig& config) {
  std::vector<FlatConfig::Table::node_type> moved;
  for (auto next = config.by_name.begin(); next != config.by_name.end();) {
    const auto entry = next++;
    if (move.from.matches(entry->first)) moved.push_back(config.by_name.extract(entry));
  }
  for (auto& entry : moved) {
    Setting& place = config.by_name[move.from.replace(entry.key(), move.to)];
    std::swap(place, entry.mapped());
    if (const Setting& former = entry.mapped(); !former.path.empty()) config.overridden[former.path] = former;
  }
}

}  // namespace

std::optional<FlatConfig> FlatConfig::read(std::string_view json, const ConfigKeys& keys, const Session& session) {
  constexpr std::size_t max_bytes = 4 << 20;
  Flattener flattener(keys, session);
  if (json.size() > max_bytes || !flattener.add_members(json_walk::Json::parse(json), "")) return std::nullopt;
  FlatConfig config{std::move(flattener.table), {}};
  for (const alignment::Rewrite& move : keys.moves) apply(move, config);
  return config;
}

bool fits_any(const ConfigKeys::Globs& globs, std::string_view path, const Session& session) {
  return std::ranges::any_of(globs, [&](const std::string& glob) { return session.matches(glob, path); });
}

bool is_ignored(const ConfigKeys& keys, std::string_view path, const Session& session) {
  return fits_any(keys.ignore, path, session) && !fits_any(keys.keep, path, session);
}

std::string shown_path(std::string_view path) {
  const std::string_view key = path.substr(0, path.find('.'));
  const std::string shown(is_plain_word(key) ? key : "...");
  return key.size() == path.size() ? shown : shown + '.' + shown_path(path.substr(key.size() + 1));
}

}  // namespace lens::diff
