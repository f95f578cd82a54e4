// NumPy's element types. What NumPy would refuse is LENS_DAMAGED.
#pragma once

#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include <lens/sdk/format.hpp>

#include "lib/pickle/node.hpp"

namespace ndarray {

enum class Content : std::uint8_t { numbers, text, dates, objects, unknown };

// A part of an element that has no parts itself.
struct Field {
  std::string name;  // dotted, and empty unless the element is a record
  std::string code;  // NumPy's, such as "f4"
  Content content = Content::unknown;
  lens_dtype dtype = 0;
  bool is_big_endian = false;
  std::uint64_t offset_bytes = 0;
  lens::Shape shape = {};  // within one element
  lens::Shape stride_bytes = {};
};

struct Dtype {
  std::uint64_t bytes = 0;
  std::vector<Field> fields;

  // Such an array is stored as a pickle.
  [[nodiscard]] bool has_objects() const;
};

// From the `descr` of an .npy header: a text such as "<f4", or a list of fields.
Dtype dtype_of_descr(const pickle::Node& descr);

// Reads the dtype objects of one pickle, each once.
class PickledDtypes {
 public:
  const Dtype& read(const pickle::Node& node, int depth = 0);

 private:
  Dtype read_new(const pickle::Node& node, int depth);

  std::unordered_map<const pickle::Node*, Dtype> known_;
  std::size_t field_count_ = 0;
};

}  // namespace ndarray
