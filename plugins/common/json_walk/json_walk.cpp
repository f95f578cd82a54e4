#include "json_walk.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <vector>

namespace json_walk {
namespace {

// The library's message is "... while parsing X - CAUSE; last read: 'TEXT'".
std::string cause_in(std::string_view message) {
  const std::size_t start = message.find(" - ");
  if (message.find("syntax error") == std::string_view::npos || start == std::string_view::npos) {
    return "a number is out of range";
  }
  message.remove_prefix(start + 3);
  if (message.starts_with("invalid literal")) return "text that is not a JSON value, such as NaN or a comment";
  return std::string(message.substr(0, message.find("; last read")));
}

// The library's SAX interface.
class Events {
 public:
  Events(std::string_view text, Visitor& visitor) : text_(text), visitor_(visitor) {}

  bool null() { return emit(Type::null, "null"); }
  bool boolean(bool value) { return emit(Type::boolean, value ? "true" : "false"); }
  bool number_unsigned(std::uint64_t value) { return emit(Type::natural, {}, value); }
  bool number_integer(std::int64_t value) { return emit(Type::number, std::to_string(value)); }
  bool number_float(double /*value*/, const std::string& text) { return emit(Type::number, text); }
  bool string(const std::string& text) { return emit(Type::string, text); }
  static bool binary(const nlohmann::json::binary_t& /*bytes*/) { return false; }
  bool start_object(std::size_t /*size*/) { return enter(Type::object); }
  bool start_array(std::size_t /*size*/) { return enter(Type::array); }
  bool end_object() { return leave(); }
  bool end_array() { return leave(); }

  bool key(const std::string& text) {
    key_ = text;
    return true;
  }

  bool parse_error(std::size_t bytes_read, const std::string& /*token*/, const std::exception& failure) {
    const bool ends_early = bytes_read > text_.size();
    error = {ends_early ? "the text stops before it is complete" : cause_in(failure.what()),
             std::min(bytes_read - 1, text_.size()), ends_early};
    return false;
  }

  std::optional<SyntaxError> error;

 private:
  bool emit(Type type, std::string_view text = {}, std::uint64_t natural = 0) {
    visitor_.visit({type, counts_.size(), counts_.empty() ? 0 : counts_.back()++, key_, text, natural});
    key_.clear();
    return true;
  }

  bool enter(Type type) {
    if (counts_.size() == max_nesting) {
      error = {fmt::format("it nests more than {} levels deep", max_nesting), 0, false};
      return false;
    }
    emit(type);
    counts_.push_back(0);
    return true;
  }

  bool leave() {
    counts_.pop_back();
    visitor_.leave(counts_.size());
    return true;
  }

  std::string_view text_;
  Visitor& visitor_;
  std::string key_;
  std::vector<std::size_t> counts_;  // of the members seen in each open container
};

}  // namespace

std::optional<SyntaxError> walk(std::string_view text, Visitor& visitor) {
  // The library would skip a byte order mark, and take a NUL for the end of the text.
  if (text.starts_with("\xEF\xBB\xBF")) return SyntaxError{"it begins with a byte order mark", 0, false};
  const std::string_view before_nul = text.substr(0, text.find('\0'));
  Events events(before_nul, visitor);
  nlohmann::json::sax_parse(before_nul.begin(), before_nul.end(), &events);
  if (before_nul.size() < text.size() && (!events.error || events.error->ends_early)) {
    return SyntaxError{"it holds a zero byte", before_nul.size(), false};
  }
  return events.error;
}

std::string spelling(const Value& value) {
  if (value.type == Type::natural) return std::to_string(value.natural);
  return value.type == Type::string ? quoted(value.text) : std::string(value.text);
}

std::string quoted(std::string_view text) {
  std::string json = "\"";
  for (const char letter : text) {
    if (letter == '"' || letter == '\\') json += '\\';
    if (static_cast<unsigned char>(letter) < 0x20) {
      json += fmt::format("\\u{:04x}", static_cast<int>(letter));
    } else {
      json += letter;
    }
  }
  return json + '"';
}

}  // namespace json_walk
