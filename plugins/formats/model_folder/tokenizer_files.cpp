#include "tokenizer_files.hpp"

#include <algorithm>
#include <cstdint>
#include <optional>

#include <lens/sdk/tensor.hpp>

namespace model_folder {
namespace {

std::optional<std::uint64_t> take_varint(std::string_view& bytes) {
  std::uint64_t value = 0;
  for (int shift = 0; shift < 64 && !bytes.empty(); shift += 7) {
    const auto byte = static_cast<unsigned char>(bytes.front());
    bytes.remove_prefix(1);
    value |= std::uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) return value;
  }
  return std::nullopt;
}

// Just past `closer`, which does not count inside quotes.
std::size_t end_of_tag(std::string_view text, std::size_t at, std::string_view closer) {
  for (char quote = 0; at < text.size(); ++at) {
    if (quote != 0) {
      if (text[at] == quote) quote = 0;
      if (text[at] == '\\') ++at;
    } else if (text.substr(at).starts_with(closer)) {
      return at + closer.size();
    } else if (closer != "#}" && (text[at] == '"' || text[at] == '\'')) {
      quote = text[at];
    }
  }
  return text.npos;
}

std::string_view keyword_of(std::string_view tag) {
  tag.remove_prefix(std::min(tag.find_first_not_of("{%-+ \t\r\n"), tag.size()));
  return tag.substr(0, tag.find_first_not_of("abcdefghijklmnopqrstuvwxyz"));
}

}  // namespace

// A protocol buffer of fields with lengths: the pieces in field 1, and then the settings.
bool is_cut_sentencepiece(std::string_view bytes) {
  constexpr std::uint64_t piece_key = 0x0A;
  if (bytes.size() < 3 || bytes[0] != piece_key || bytes[2] != piece_key) return false;
  bool has_settings = false;
  while (!bytes.empty()) {
    const auto key = take_varint(bytes);
    const auto length = take_varint(bytes);
    if (!key || !length || *key % 8 != 2 || *length > bytes.size()) return true;
    bytes.remove_prefix(*length);
    has_settings |= *key != piece_key;
  }
  return !has_settings;
}

bool is_cut_template(std::string_view text) {
  constexpr std::string_view blocks = "if for macro call filter with generation";
  std::ptrdiff_t open_blocks = 0;
  for (std::size_t at = text.find('{'); at != text.npos && at + 1 < text.size(); at = text.find('{', at)) {
    const char kind = text[at + 1];
    if (kind != '%' && kind != '{' && kind != '#') {
      ++at;
      continue;
    }
    const std::size_t end = end_of_tag(text, at + 2, kind == '%' ? "%}" : kind == '{' ? "}}" : "#}");
    if (end == text.npos) return true;
    const std::string_view keyword = kind == '%' ? keyword_of(text.substr(at, end - at)) : "";
    if (keyword == "raw") return false;  // what follows need not be tags
    if (lens::has_word(blocks, keyword)) ++open_blocks;
    if (keyword.starts_with("end") && lens::has_word(blocks, keyword.substr(3))) --open_blocks;
    at = end;
  }
  return open_blocks > 0;
}

}  // namespace model_folder
