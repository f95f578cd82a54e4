// The values of a pickle, as inert data.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include <lens/sdk/error.hpp>

namespace pickle {

enum class Kind : std::uint8_t {
  none,
  boolean,
  integer,
  big_integer,  // beyond 64 bits; its bytes or digits are its text
  real,
  text,
  bytes,
  global,
  tuple,
  list,
  set,
  dict,
  object,      // what calling or instantiating something would have given
  persistent,  // a reference to data outside the pickle
};

// Nodes belong to a Document. They are shared, and may form cycles.
// Every accessor may be used on every kind: where it does not apply, it gives nothing, an empty range, or None.
class Node {
 public:
  using Items = std::span<const Node* const>;

  static const Node& none();

  [[nodiscard]] Kind kind() const { return kind_; }
  [[nodiscard]] bool is(Kind kind) const { return kind_ == kind; }
  // Below the document's `node_count`, for tables that are indexed by node.
  [[nodiscard]] std::uint32_t id() const { return id_; }

  [[nodiscard]] std::optional<std::int64_t> integer() const {
    return is(Kind::integer) || is(Kind::boolean) ? std::optional(integer_) : std::nullopt;
  }
  [[nodiscard]] std::optional<double> number() const {
    if (is(Kind::integer)) return static_cast<double>(integer_);
    return is(Kind::real) ? std::optional(real_) : std::nullopt;
  }
  [[nodiscard]] bool is_true() const { return integer().value_or(0) != 0; }

  // Text and bytes. A long string is not loaded: its `text` is empty, and it lies at `offset_bytes` of the source.
  [[nodiscard]] bool is_string() const { return is(Kind::text) || is(Kind::bytes) || is(Kind::big_integer); }
  [[nodiscard]] bool is_loaded() const { return is_string() && (characters_ != nullptr || size_ == 0); }
  [[nodiscard]] std::string_view text() const { return is_loaded() ? characters() : std::string_view(); }
  [[nodiscard]] std::uint64_t size_bytes() const { return is_string() ? size_ : 0; }
  // Unknown if the string was written with escapes.
  [[nodiscard]] std::uint64_t offset_bytes() const { return is_string() ? offset_ : lens::unknown; }

  // A global, as "module.name" and in its two parts.
  [[nodiscard]] std::string_view path() const { return is(Kind::global) ? characters() : std::string_view(); }
  [[nodiscard]] std::string_view module() const { return is(Kind::global) ? path().substr(0, offset_) : path(); }
  [[nodiscard]] std::string_view name() const { return is(Kind::global) ? path().substr(offset_ + 1) : path(); }

  // The elements of a tuple, list or set, or what was appended to an object.
  [[nodiscard]] Items items() const {
    if (is(Kind::object))
      return filling_ != nullptr && filling_->appended != nullptr ? filling_->appended->items() : Items();
    return is(Kind::tuple) || is(Kind::list) || is(Kind::set) ? Items(items_, size_) : Items();
  }
  [[nodiscard]] const Node& operator[](std::size_t index) const {
    return index < items().size() ? *items()[index] : none();
  }

  // Keys and values in turn, of a dict or of an object that was filled like one.
  [[nodiscard]] Items entries() const {
    if (is(Kind::object))
      return filling_ != nullptr && filling_->assigned != nullptr ? filling_->assigned->entries() : Items();
    return is(Kind::dict) ? Items(items_, size_) : Items();
  }
  // The value under a text key, by linear search.
  [[nodiscard]] const Node& find(std::string_view key) const;

  // An object: its class or function, the tuple given to that, and what BUILD gave it.
  [[nodiscard]] const Node& callable() const { return is(Kind::object) ? *callable_ : none(); }
  [[nodiscard]] const Node& arguments() const { return is(Kind::object) ? *arguments_ : none(); }
  [[nodiscard]] const Node& state() const {
    return is(Kind::object) && filling_ != nullptr ? *filling_->state : none();
  }
  // From the state, which is a dict, or a pair of them for a class with slots.
  [[nodiscard]] const Node& attribute(std::string_view key) const;

  [[nodiscard]] const Node& persistent_id() const { return is(Kind::persistent) ? *target_ : none(); }

 private:
  friend class Arena;

  // What is given to an object after it was made. Most get nothing.
  struct Filling {
    const Node* state;
    Node* appended;
    Node* assigned;
  };

  [[nodiscard]] std::string_view characters() const { return {characters_, size_}; }

  // 32 bytes, since a checkpoint has about ten nodes for each tensor.
  Kind kind_ = Kind::none;
  std::uint32_t id_ = 0;
  union {
    std::int64_t integer_ = 0;
    double real_;
    std::uint64_t offset_;  // of a string in the source, or of the dot in a global's path
    std::uint64_t capacity_;
    const Node* callable_;
  };
  union {
    const char* characters_ = nullptr;
    const Node** items_;
    const Node* arguments_;
    const Node* target_;
  };
  union {
    std::uint64_t size_ = 0;
    Filling* filling_;
  };
};

}  // namespace pickle
