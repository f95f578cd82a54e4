// A name is segments between dots or slashes, and a segment is words: `LayerNorm_0` is layer, norm, 0.
#pragma once

#include <span>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "vocabulary.hpp"

namespace lens::buckets {

// A run of digits in a segment.
struct Number {
  std::string_view digits;  // a part of the segment's text
  Senses label;             // of the word before it, if the segment has one
};

struct Segment {
  std::string_view text;
  Senses senses;  // of all its phrases
  Senses ending;  // of the phrases that end with its last word that is not a number
  std::vector<Number> numbers;

  template <class... Others>
  [[nodiscard]] bool any(Others... wanted) const {
    return senses.any(wanted...);
  }
};

using Path = std::span<const Segment* const>;

// Reads each distinct segment once: a checkpoint has few, however many tensors it has.
class NameReader {
 public:
  // Never empty. The segments live as long as the reader and `name`.
  std::vector<const Segment*> read(std::string_view name);

  const Segment& segment(std::string_view text);

 private:
  std::unordered_map<std::string_view, Segment> segments_;
  std::vector<const Segment*> last_path_;
};

}  // namespace lens::buckets
