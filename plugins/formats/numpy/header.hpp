// What precedes an array's data, in an .npy file or a member of an .npz.
#pragma once

#include <optional>
#include <string_view>

#include "lib/file_names/waiting_formats.hpp"
#include "lib/ndarray/arrays.hpp"
#include "lib/pickle/arena.hpp"

namespace npy {

inline constexpr std::string_view magic = file_names::numpy.signature;

struct Header {
  ndarray::Dtype dtype;
  lens::Shape shape;
  lens::Shape stride_elements;
  std::uint64_t data_offset;  // in the source
  std::uint64_t end_offset;   // of the data, unless that is a pickle

  [[nodiscard]] ndarray::Array array() const { return {dtype, shape, stride_elements, data_offset}; }
};

// Nothing if the source ends inside the header. Reads only forwards.
std::optional<Header> read_header(const lens::Source& source, std::uint64_t offset);

// Parses a Python literal of dicts, lists, tuples, texts, integers and booleans. Anything else is LENS_DAMAGED.
// Texts come out as UTF-8.
const pickle::Node& parse_literal(std::string_view text, bool is_utf8, pickle::Arena& arena);

}  // namespace npy
