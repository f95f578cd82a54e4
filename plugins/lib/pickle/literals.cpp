#include "lib/pickle/literals.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <string>

#include "lib/encoding/encoding.hpp"
#include "lib/pickle/document.hpp"

namespace pickle {
namespace {

Node* counted_string(Kind kind, std::size_t count_bytes, Input& input, Arena& arena) {
  const std::uint64_t size = input.unsigned_integer(count_bytes);
  const std::uint64_t offset = input.position();
  if (size <= max_loaded_bytes) return arena.string(kind, input.take(size), offset);
  input.skip(size);
  return arena.unloaded_string(kind, size, offset);
}

Node* binary_long(std::size_t count_bytes, Input& input, Arena& arena) {
  Node* digits = counted_string(Kind::big_integer, count_bytes, input, arena);
  if (digits->size_bytes() > 8) return digits;
  const std::string_view bytes = digits->text();
  std::uint64_t value = !bytes.empty() && (bytes.back() & 0x80) != 0 ? ~std::uint64_t{0} : 0;
  for (std::size_t i = bytes.size(); i-- > 0;) value = value << 8 | static_cast<std::uint8_t>(bytes[i]);
  return arena.integer(static_cast<std::int64_t>(value));
}

Node* decimal_integer(std::string_view text, Arena& arena) {
  if (text == "00" || text == "01") return arena.boolean(text == "01");
  if (text.ends_with('L')) text.remove_suffix(1);
  std::int64_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (end != text.end() || error == std::errc::invalid_argument) throw lens::damaged("an integer is not a number");
  return error == std::errc() ? arena.integer(value) : arena.string(Kind::big_integer, text, lens::unknown);
}

Node* decimal_real(std::string_view text, Arena& arena) {
  double value = 0;
  if (text.empty() || std::from_chars(text.begin(), text.end(), value).ptr != text.end()) {
    throw lens::damaged("a float is not a number");
  }
  return arena.real(value);
}

std::uint32_t take_hex(std::string_view& text, std::size_t digits) {
  std::uint32_t value = 0;
  if (text.size() < digits ||
      std::from_chars(text.data(), text.data() + digits, value, 16).ptr != text.data() + digits) {
    throw lens::damaged("a string has a broken escape");
  }
  text.remove_prefix(digits);
  return value;
}

char take_character(std::string_view& text) {
  const char first = text.front();
  text.remove_prefix(1);
  return first;
}

// What follows a backslash in a Python bytes literal.
char take_escape(std::string_view& text) {
  constexpr std::string_view letters = "\\'\"abfnrtv";
  constexpr std::string_view meanings = "\\'\"\a\b\f\n\r\t\v";
  if (text.starts_with('x')) return static_cast<char>(take_hex(text = text.substr(1), 2));
  if (const auto at = letters.find(text.front()); at != std::string_view::npos) {
    text.remove_prefix(1);
    return meanings[at];
  }
  unsigned octal = 0;
  const char* end = std::from_chars(text.data(), text.substr(0, 3).end(), octal, 8).ptr;
  if (end == text.data()) return '\\';
  text.remove_prefix(static_cast<std::size_t>(end - text.data()));
  return static_cast<char>(octal);
}

std::string buffer_for(std::size_t bytes, Arena& arena) {
  arena.check_room(bytes);
  std::string buffer;
  buffer.reserve(bytes);
  return buffer;
}

std::string unquoted(std::string_view text, Arena& arena) {
  if (text.size() < 2 || text.front() != text.back() || (text.front() != '\'' && text.front() != '"')) {
    throw lens::damaged("a string lacks its quotes");
  }
  std::string bytes = buffer_for(text.size(), arena);
  for (text = text.substr(1, text.size() - 2); !text.empty();) {
    const char next = take_character(text);
    bytes += next == '\\' && !text.empty() ? take_escape(text) : next;
  }
  return bytes;
}

// Python's raw-unicode-escape: Latin-1 with \uXXXX and \UXXXXXXXX.
std::string unescaped_unicode(std::string_view text, Arena& arena) {
  const auto takes_two_bytes = [](char letter) { return (letter & 0x80) != 0; };
  std::string utf8 = buffer_for(text.size() + std::ranges::count_if(text, takes_two_bytes), arena);
  while (!text.empty()) {
    std::uint32_t code = static_cast<std::uint8_t>(take_character(text));
    if (code == '\\' && (text.starts_with('u') || text.starts_with('U'))) {
      const std::size_t digits = take_character(text) == 'u' ? 4 : 8;
      code = take_hex(text, digits);
    }
    append_utf8(utf8, code);
  }
  return utf8;
}

}  // namespace

void append_utf8(std::string& text, std::uint32_t code) {
  if (code > 0x10FFFF) throw lens::damaged("a string has a broken escape");
  encoding::Utf8::encode(code, std::back_inserter(text));
}

// "('storage', <class 'torch.FloatStorage'>, '94476743500304', 'cpu', 4, None)"
Node* printed_id(std::string_view text, Arena& arena) {
  if (!text.starts_with("('storage', ") || !text.ends_with(')') || text.size() > max_loaded_bytes)
    return arena.string(Kind::text, text, lens::unknown);
  std::vector<Node*> items;
  for (std::string_view rest = text.substr(1, text.size() - 2); !rest.empty();) {
    const std::string_view item = rest.substr(0, rest.find(", "));
    rest.remove_prefix(std::min(rest.size(), item.size() + 2));
    constexpr std::string_view class_start = "<class '";
    if (const std::size_t dot = item.rfind('.');
        item.starts_with(class_start) && item.ends_with("'>") && dot != item.npos) {
      const std::string_view module = item.substr(0, dot).substr(class_start.size());
      items.push_back(arena.global(module, item.substr(dot + 1, item.size() - dot - 3)));
    } else if (item.ends_with('\'')) {
      items.push_back(arena.string(Kind::text, unquoted(item.substr(item.starts_with('u')), arena), lens::unknown));
    } else {
      items.push_back(item == "None" ? arena.none() : decimal_integer(item, arena));
    }
  }
  return arena.container(Kind::tuple, items);
}

Node* read_literal(Op op, Input& input, Arena& arena) {
  switch (op) {
    case Op::NONE: return arena.none();
    case Op::NEWTRUE: return arena.boolean(true);
    case Op::NEWFALSE: return arena.boolean(false);
    case Op::INT:
    case Op::LONG: return decimal_integer(input.line(), arena);
    case Op::BININT: return arena.integer(static_cast<std::int32_t>(input.unsigned_integer(4)));
    case Op::BININT1: return arena.integer(input.byte());
    case Op::BININT2: return arena.integer(static_cast<std::int64_t>(input.unsigned_integer(2)));
    case Op::LONG1: return binary_long(1, input, arena);
    case Op::LONG4: return binary_long(4, input, arena);
    case Op::FLOAT: return decimal_real(input.line(), arena);
    case Op::BINFLOAT: return arena.real(std::bit_cast<double>(__builtin_bswap64(input.unsigned_integer(8))));
    case Op::STRING: return arena.string(Kind::bytes, unquoted(input.line(), arena), lens::unknown);
    case Op::UNICODE: return arena.string(Kind::text, unescaped_unicode(input.line(), arena), lens::unknown);
    case Op::SHORT_BINSTRING:
    case Op::SHORT_BINBYTES: return counted_string(Kind::bytes, 1, input, arena);
    case Op::BINSTRING:
    case Op::BINBYTES: return counted_string(Kind::bytes, 4, input, arena);
    case Op::BINBYTES8:
    case Op::BYTEARRAY8: return counted_string(Kind::bytes, 8, input, arena);
    case Op::SHORT_BINUNICODE: return counted_string(Kind::text, 1, input, arena);
    case Op::BINUNICODE: return counted_string(Kind::text, 4, input, arena);
    case Op::BINUNICODE8: return counted_string(Kind::text, 8, input, arena);
    default: throw lens::damaged(fmt::format("{:#04x} is not an opcode", static_cast<unsigned>(op)));
  }
}

}  // namespace pickle
