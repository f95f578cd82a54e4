#include "json_walk.hpp"

#include <fmt/core.h>
#include <rapidjson/reader.h>

#include <algorithm>
#include <charconv>
#include <vector>

#include "lib/encoding/encoding.hpp"

namespace json_walk {
namespace {

constexpr const char* not_a_value = "text that is not a JSON value, such as a comment or a word without quotes";

bool is_constant(std::string_view text) { return text == "NaN" || text == "Infinity" || text == "-Infinity"; }

bool is_ascii(std::string_view text) {
  // Compilers vectorize a loop of a fixed length.
  constexpr std::size_t step = 256;
  unsigned char bits = 0;
  for (; text.size() >= step; text.remove_prefix(step)) {
    for (std::size_t i = 0; i < step; ++i) bits |= static_cast<unsigned char>(text[i]);
  }
  for (const char byte : text) bits |= static_cast<unsigned char>(byte);
  return bits < 0x80;
}

// The library encodes a lone second half of a pair as if it were a character, which begins with this byte.
bool has_surrogate(std::string_view utf8) {
  for (auto next = utf8.begin() + std::min(utf8.find('\xED'), utf8.size()); next != utf8.end();) {
    if (encoding::Utf8::decode(next, utf8.end()) == boost::nowide::utf::illegal) return true;
  }
  return false;
}

// The library's SAX interface.
class Events : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, Events> {
 public:
  Events(Visitor& visitor, Dialect dialect) : visitor_(visitor), is_strict_(dialect == Dialect::strict) {}

  bool Null() { return emit(Type::null, "null"); }
  bool Bool(bool value) { return emit(Type::boolean, value ? "true" : "false"); }
  bool StartObject() { return enter(Type::object); }
  bool StartArray() { return enter(Type::array); }
  bool EndObject(unsigned /*members*/) { return leave(); }
  bool EndArray(unsigned /*members*/) { return leave(); }

  bool RawNumber(const char* data, unsigned size, bool /*copy*/) {
    std::uint64_t natural = 0;
    const auto [end, error] = std::from_chars(data, data + size, natural);
    if (error == std::errc() && end == data + size) return emit(Type::natural, {}, natural);
    const std::string_view text(data, size);
    // The library also takes spellings such as "Inf" and "-NaN".
    if (text.find_first_of("IN") != text.npos && (is_strict_ || !is_constant(text))) {
      return refuse(is_strict_ ? "text that is not a JSON value, such as NaN" : not_a_value);
    }
    return emit(Type::number, text);
  }

  bool String(const char* data, unsigned size, bool /*copy*/) {
    return accepts({data, size}) && emit(Type::string, {data, size});
  }

  bool Key(const char* data, unsigned size, bool /*copy*/) { return accepts(key_.assign(data, size)); }

  std::string refusal;
  bool is_too_deep = false;

 private:
  bool accepts(std::string_view text) { return !is_strict_ || !has_surrogate(text) || refuse("half a surrogate pair"); }

  bool refuse(std::string cause) {
    refusal = std::move(cause);
    return false;
  }

  bool emit(Type type, std::string_view text = {}, std::uint64_t natural = 0) {
    visitor_.visit({type, counts_.size(), counts_.empty() ? 0 : counts_.back()++, key_, text, natural});
    key_.clear();
    return true;
  }

  // This also bounds the library's recursion.
  bool enter(Type type) {
    is_too_deep = counts_.size() == max_nesting;
    if (is_too_deep) return refuse(fmt::format("it nests more than {} levels deep", max_nesting));
    emit(type);
    counts_.push_back(0);
    return true;
  }

  bool leave() {
    counts_.pop_back();
    visitor_.leave(counts_.size());
    return true;
  }

  Visitor& visitor_;
  bool is_strict_;
  std::string key_;
  std::vector<std::size_t> counts_;  // of the members seen in each open container
};

std::string cause_of(rapidjson::ParseErrorCode code, std::string_view text, std::size_t offset) {
  const std::size_t before = offset == 0 ? text.npos : text.find_last_not_of(" \t\r\n", offset - 1);
  const bool closes = offset < text.size() && (text[offset] == '}' || text[offset] == ']');
  if (closes && before != text.npos && text[before] == ',') return "a trailing comma";
  switch (code) {
    case rapidjson::kParseErrorDocumentRootNotSingular: return "more text after its end";
    case rapidjson::kParseErrorObjectMissName: return "a key in double quotes is expected";
    case rapidjson::kParseErrorObjectMissColon: return "a colon is expected";
    case rapidjson::kParseErrorObjectMissCommaOrCurlyBracket: return "a comma or '}' is expected";
    case rapidjson::kParseErrorArrayMissCommaOrSquareBracket: return "a comma or ']' is expected";
    case rapidjson::kParseErrorStringUnicodeSurrogateInvalid: return "half a surrogate pair";
    case rapidjson::kParseErrorStringUnicodeEscapeInvalidHex:
    case rapidjson::kParseErrorStringEscapeInvalid: return "a bad escape or a control character in a string";
    case rapidjson::kParseErrorStringInvalidEncoding: return "bytes that are not UTF-8, or a control character";
    case rapidjson::kParseErrorNumberTooBig: return "a number is out of range";
    default: return not_a_value;
  }
}

// Python keeps the first half of a pair that has no second one. The library refuses that, but takes a lone second half.
void mend_lone_surrogates(std::string& text) {
  const auto is_half = [&](std::size_t at, std::string_view digits) {
    const std::string_view escape = std::string_view(text).substr(std::min(at, text.size()), 6);
    return escape.size() == 6 && (escape.starts_with("\\ud") || escape.starts_with("\\uD")) &&
           digits.find(escape[3]) != digits.npos;
  };
  for (auto at = text.find('\\'); at != text.npos; at = text.find('\\', at + 2)) {
    if (is_half(at, "89abAB") && !is_half(at + 6, "cdefCDEF")) text[at + 3] = 'c';
  }
}

}  // namespace

std::optional<SyntaxError> walk(std::string_view text, Visitor& visitor, Dialect dialect) {
  // The library takes a NUL for the end of the text.
  const std::string_view before_nul = text.substr(0, text.find('\0'));
  // In place, it allocates nothing, which it would not check. It reads a whole character even where that is cut.
  constexpr std::size_t longest_character = 4;
  std::string copy(before_nul.size() + longest_character, '\0');
  before_nul.copy(copy.data(), before_nul.size());
  rapidjson::MemoryStream start(copy.data(), copy.size());
  if (const rapidjson::AutoUTFInputStream<unsigned, rapidjson::MemoryStream> marked(start); marked.HasBOM()) {
    return SyntaxError{marked.GetType() == rapidjson::kUTF8 ? "it begins with a byte order mark" : "it is UTF-16", 0,
                       false};
  }
  if (dialect == Dialect::python) mend_lone_surrogates(copy);
  rapidjson::InsituStringStream stream(copy.data());
  Events events(visitor, dialect);
  constexpr unsigned flags =
      rapidjson::kParseInsituFlag | rapidjson::kParseNumbersAsStringsFlag | rapidjson::kParseNanAndInfFlag;
  // Checking each character's encoding takes a third of the time.
  const rapidjson::ParseResult result =
      is_ascii(before_nul) ? rapidjson::Reader().Parse<flags>(stream, events)
                           : rapidjson::Reader().Parse<flags | rapidjson::kParseValidateEncodingFlag>(stream, events);
  const bool is_limit = events.is_too_deep || result.Code() == rapidjson::kParseErrorNumberTooBig;
  const bool is_used_up = stream.Tell() >= before_nul.size() && !is_limit;
  if (is_used_up && before_nul.size() < text.size()) {
    return SyntaxError{"it holds a zero byte", before_nul.size(), false};
  }
  if (!result.IsError()) return std::nullopt;
  if (is_used_up) return SyntaxError{"the text stops before it is complete", text.size(), true};
  return SyntaxError{events.refusal.empty() ? cause_of(result.Code(), text, result.Offset()) : events.refusal,
                     result.Offset(), false, is_limit};
}

std::optional<SyntaxError> check(std::string_view text, Dialect dialect) {
  Visitor idle;
  return walk(text, idle, dialect);
}

std::string spelling(const Value& value) {
  if (value.type == Type::natural) return std::to_string(value.natural);
  if (value.type == Type::string) return quoted(value.text);
  if (!is_constant(value.text)) return std::string(value.text);
  return value.text == "NaN" ? "\"nan\"" : value.text == "Infinity" ? "\"inf\"" : "\"-inf\"";
}

void Copier::visit(const Value& value) {
  if (value.depth > 0 && value.index > 0) json += ',';
  if (closers_.ends_with('}')) json += quoted(value.key) + ':';
  if (value.type == Type::array || value.type == Type::object) {
    json += value.type == Type::array ? '[' : '{';
    closers_ += value.type == Type::array ? ']' : '}';
  } else {
    json += spelling(value);
  }
}

void Copier::leave(std::size_t /*depth*/) {
  json += closers_.back();
  closers_.pop_back();
  if (!closers_.empty()) return;
  // Python takes half a surrogate pair, and strict JSON does not.
  for (auto at = json.find('\xED'); at != json.npos; at = json.find('\xED', at + 1)) {
    if (static_cast<unsigned char>(json[at + 1]) >= 0xA0) json.replace(at, 3, "\uFFFD");
  }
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
