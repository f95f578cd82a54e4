#include "formats/numpy/header.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <string>
#include <vector>

#include "lib/pickle/literals.hpp"

namespace npy {
namespace {

using pickle::Kind;
using pickle::Node;

constexpr int max_literal_depth = 64;

class LiteralParser {
 public:
  LiteralParser(std::string_view text, bool is_utf8, pickle::Arena& arena)
      : text_(text), is_utf8_(is_utf8), arena_(arena) {}

  const Node& run() {
    const Node* root = value(0);
    skip_space();
    if (at_ != text_.size()) throw broken();
    return *root;
  }

 private:
  [[nodiscard]] lens::Error broken() const {
    return lens::damaged(fmt::format("its header is not a Python literal from character {} on", at_));
  }

  void skip_space() { at_ = std::min(text_.find_first_not_of(" \t\r\n", at_), text_.size()); }

  bool take(std::string_view token) {
    skip_space();
    if (!text_.substr(at_).starts_with(token)) return false;
    at_ += token.size();
    return true;
  }

  char next() {
    if (at_ == text_.size()) throw broken();
    return text_[at_++];
  }

  Node* value(int depth) {
    if (depth > max_literal_depth) throw lens::unsupported("its header is nested deeper than the limit of 64");
    if (take("{")) return container(Kind::dict, "}", depth);
    if (take("[")) return container(Kind::list, "]", depth);
    if (take("(")) return container(Kind::tuple, ")", depth);
    if (take("True")) return arena_.boolean(true);
    if (take("False")) return arena_.boolean(false);
    // Python 2 marked texts and long integers.
    if (take("'") || take("u'")) return quoted('\'');
    if (take("\"") || take("u\"")) return quoted('"');
    std::int64_t number = 0;
    const auto [end, error] = std::from_chars(text_.data() + at_, text_.data() + text_.size(), number);
    if (error != std::errc()) throw broken();
    at_ = static_cast<std::size_t>(end - text_.data());
    take("L");
    return arena_.integer(number);
  }

  Node* container(Kind kind, std::string_view closer, int depth) {
    std::vector<Node*> values;
    bool has_comma = true;
    while (!take(closer)) {
      if (!has_comma) throw broken();
      values.push_back(value(depth + 1));
      if (kind == Kind::dict) {
        if (!take(":")) throw broken();
        values.push_back(value(depth + 1));
      }
      has_comma = take(",");
    }
    return kind == Kind::tuple && values.size() == 1 && !has_comma ? values.front() : arena_.container(kind, values);
  }

  Node* quoted(char quote) {
    std::string content;
    for (char c = next(); c != quote; c = next()) {
      if (c == '\\') {
        pickle::append_utf8(content, escape());
      } else if (is_utf8_) {
        content += c;
      } else {
        pickle::append_utf8(content, static_cast<unsigned char>(c));
      }
    }
    return arena_.string(Kind::text, content, lens::unknown);
  }

  // Those that `repr` writes.
  std::uint32_t escape() {
    const char letter = next();
    if (const auto found = std::string_view("\\'\"nrt").find(letter); found != std::string_view::npos) {
      return static_cast<unsigned char>(std::string_view("\\'\"\n\r\t")[found]);
    }
    const std::size_t count = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
    const std::string_view digits = text_.substr(at_, count);
    std::uint32_t code = 0;
    const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), code, 16).ptr;
    if (count == 0 || static_cast<std::size_t>(end - digits.data()) != count) throw broken();
    at_ += count;
    return code;
  }

  std::string_view text_;
  bool is_utf8_;
  pickle::Arena& arena_;
  std::size_t at_ = 0;
};

}  // namespace

const Node& parse_literal(std::string_view text, bool is_utf8, pickle::Arena& arena) {
  return LiteralParser(text, is_utf8, arena).run();
}

}  // namespace npy
