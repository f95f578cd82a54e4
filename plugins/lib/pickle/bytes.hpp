// Python's bytes and bytearray, in each of the forms that the protocols give them.
#pragma once

#include <optional>
#include <string>

#include <lens/sdk/source.hpp>

#include "lib/pickle/node.hpp"

namespace pickle {

// Protocol 2 writes bytes as text. A character that is cut off at the end is dropped.
std::string from_latin1(std::string_view text);

class Bytes {
 public:
  // Nothing if the node stands for something else.
  static std::optional<Bytes> of(const Node& node);

  // The bytes or the text inside any wrapping calls.
  [[nodiscard]] const Node& string() const { return *string_; }

  // Nothing for a string that was too long to be loaded.
  [[nodiscard]] std::optional<std::string> loaded() const;

  // Where the bytes lie in the pickle's source, or unknown if they are encoded there.
  [[nodiscard]] std::uint64_t offset_bytes() const { return is_text() ? lens::unknown : string_->offset_bytes(); }
  // At least the number of bytes, and exactly that if their offset is known.
  [[nodiscard]] std::uint64_t stored_bytes() const { return string_->size_bytes(); }

  // LENS_DAMAGED if they cannot be the data of an array of this size.
  void check_size(std::uint64_t size_bytes) const;

  // `pickle` is the source that the node was read from. Counting reads the bytes if they are encoded there.
  [[nodiscard]] std::uint64_t count(const lens::Source& pickle) const;
  [[nodiscard]] lens::Source open(const lens::Source& pickle, std::uint64_t expected_bytes = lens::unknown) const;

 private:
  explicit Bytes(const Node& string) : string_(&string) {}
  [[nodiscard]] bool is_text() const { return string_->is(Kind::text); }

  const Node* string_;
};

}  // namespace pickle
