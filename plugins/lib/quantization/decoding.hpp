// What every decoder needs.
#pragma once

#include <lens/sdk/scheme.hpp>

namespace lens::quantization {

// Whether `read_floats` accepts it: any real floating type. A lost tensor has none.
constexpr bool is_float(lens_dtype dtype) { return is_dtype(dtype) && traits(dtype).kind == Kind::floating; }

// The value of each bit pattern of a dtype of one byte.
const std::array<float, 256>& byte_values(lens_dtype dtype);

// Reads a run of a part whose dtype, or true dtype if it was given one, is `dtype`.
void read_floats(const Parts& parts, std::size_t part, lens_dtype dtype, std::uint64_t first, std::span<float> out);

// Some or all of one row.
struct Segment {
  std::uint64_t row;
  std::uint64_t column;
  std::span<float> out;
};

// Splits a request to decode, which may start and end within a row.
template <class Visit>
void for_each_segment(std::uint64_t first_element, std::span<float> out, std::uint64_t row_length, Visit visit) {
  if (out.empty()) return;
  std::uint64_t row = first_element / row_length;
  for (std::uint64_t column = first_element % row_length; !out.empty(); column = 0, ++row) {
    const std::size_t count = std::min<std::uint64_t>(out.size(), row_length - column);
    visit(Segment{row, column, out.first(count)});
    out = out.subspan(count);
  }
}

}  // namespace lens::quantization
