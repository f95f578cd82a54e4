// Walks untrusted JSON value by value, without building a tree.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace json_walk {

// The same as serde_json's, so that a safetensors header is refused where its reference reader refuses it.
inline constexpr std::size_t max_nesting = 127;

enum class Type { null, boolean, natural, number, string, array, object };

// Its views are valid during the call that receives it.
struct Value {
  Type type;
  std::size_t depth;      // 0 for the root
  std::size_t index;      // among its siblings
  std::string_view key;   // empty unless its parent is an object
  std::string_view text;  // a string's content, or the spelling of a boolean or of a number that is not natural
  std::uint64_t natural;  // an integer from 0 to 2^64 - 1
};

class Visitor {
 public:
  virtual ~Visitor() = default;
  // An array or an object is visited before its members, and left after them.
  virtual void visit(const Value& /*value*/) {}
  virtual void leave(std::size_t /*depth*/) {}
};

struct SyntaxError {
  std::string cause;  // never quotes the text, which may hold a secret
  std::size_t offset_bytes;
  bool ends_early;        // nothing is wrong but that the text stops
  bool is_limit = false;  // Python reads it, but it nests too deeply for lens, or has a number beyond any double
};

// Both are UTF-8 without a byte order mark, and have nothing after the root.
enum class Dialect {
  strict,
  python  // what `json.loads` takes: also NaN, Infinity, -Infinity and lone surrogates
};

// Visits every value before the first error.
std::optional<SyntaxError> walk(std::string_view text, Visitor& visitor, Dialect dialect = Dialect::strict);

// For a text whose values are of no interest.
std::optional<SyntaxError> check(std::string_view text, Dialect dialect = Dialect::strict);

// The strict JSON spelling of a value that is neither an array nor an object. Python's constants become the strings
// "nan", "inf" and "-inf".
std::string spelling(const Value& value);

// Writes what it visits as strict JSON.
class Copier : public Visitor {
 public:
  void visit(const Value& value) override;
  void leave(std::size_t depth) override;

  std::string json;

 private:
  std::string closers_;
};

// The JSON spelling of UTF-8 text.
std::string quoted(std::string_view text);

}  // namespace json_walk
