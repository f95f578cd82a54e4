#include "lib/pth/saves.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <initializer_list>

#include "lib/torch/numpy.hpp"

namespace pth {
namespace {

using pickle::Kind;
using pickle::Node;

constexpr std::size_t max_metadata_entries = 24;
constexpr std::size_t max_key_bytes = 64;
constexpr std::size_t max_text_bytes = 32;
constexpr std::size_t max_word_bytes = 15;
constexpr std::size_t max_nested_entries = 2048;

bool is_alphanumeric(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0; }

// Compares whole words, so that "consumed_tokens" does not mention "token".
bool mentions(std::string_view key, std::initializer_list<std::string_view> words) {
  std::string spaced = " ";
  for (const char c : key) spaced += is_alphanumeric(c) ? static_cast<char>(std::tolower(c)) : ' ';
  spaced += ' ';
  return std::ranges::any_of(
      words, [&](std::string_view word) { return spaced.find(fmt::format(" {} ", word)) != std::string::npos; });
}

// Short words in plain characters. Tokens and keys have long runs, and these need no escapes in JSON.
bool is_plain(std::string_view text, std::size_t max_bytes) {
  std::size_t word = 0;
  for (const char c : text) {
    word = is_alphanumeric(c) ? word + 1 : 0;
    if (word > max_word_bytes || (word == 0 && std::string_view("._-+/ ").find(c) == std::string_view::npos))
      return false;
  }
  return !text.empty() && text.size() <= max_bytes;
}

std::optional<std::string> as_json(std::string_view key, const Node& value) {
  if (!is_plain(key, max_key_bytes) || mentions(key, {"token", "key", "apikey", "secret", "password", "passwd", "pass",
                                                      "pwd", "pin", "auth", "credentials"})) {
    return std::nullopt;
  }
  if (value.is(Kind::boolean)) return value.is_true() ? "true" : "false";
  if (const auto integer = value.integer()) return std::to_string(*integer);
  if (const auto number = value.is(Kind::real) ? value.number() : torch::numpy::scalar_value(value)) {
    return std::isfinite(*number) ? fmt::format("{}", *number) : fmt::format("\"{}\"", *number);
  }
  // Any text could be a password, so it is shown only under keys that are known to hold something else.
  if (mentions(key, {"version", "arch", "architecture", "precision"}) && is_plain(value.text(), max_text_bytes)) {
    return fmt::format("\"{}\"", value.text());
  }
  return std::nullopt;
}

bool tells_progress(std::string_view key) {
  return mentions(key, {"epoch", "step", "iteration", "iter", "updates", "loss", "version"});
}

using Entry = std::pair<std::string, std::string>;  // a name and its JSON

void collect(const Node& dict, const std::string& prefix, bool of_progress, std::vector<Entry>& found) {
  const Node::Items entries = dict.entries();
  for (std::size_t i = 0; i < entries.size() && found.size() < max_metadata_entries; i += 2) {
    const std::string_view key = entries[i]->text();
    const Node& value = *entries[i + 1];
    if (value.is(Kind::object) && !value.callable().path().starts_with("numpy.")) continue;
    const std::string name = prefix + std::string(key);
    if (tells_progress(key) != of_progress || std::ranges::count(found, name, &Entry::first) > 0) continue;
    if (auto json = as_json(name, value)) found.emplace_back(name, std::move(*json));
  }
}

}  // namespace

void add_metadata(const Node& root, lens::Catalog& catalog) {
  std::vector<Entry> found;
  collect(root, "", true, found);
  collect(root, "", false, found);
  // One level down, as in fairseq's extra_state, the many settings would drown what matters.
  const Node::Items entries = root.entries().first(std::min(root.entries().size(), max_nested_entries));
  for (std::size_t i = 0; i < entries.size(); i += 2) {
    const Node& dict = *entries[i + 1];
    if (dict.entries().empty() || dict.entries().size() > max_nested_entries) continue;
    collect(dict, std::string(entries[i]->text()) + ".", true, found);
  }
  for (const auto& [name, json] : found) catalog.add_fact(name, json);
}

}  // namespace pth
