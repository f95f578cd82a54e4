// Weights that are small floats times a grid of scales: every FP8 and FP4 layout.
#pragma once

#include <lens/sdk/scheme.hpp>

namespace lens::quantization {

enum class Packing {
  none,            // one code to an element of `code_dtype`
  e2m1_low_first,  // two codes to a byte
  e2m1_high_first,
};

enum class GlobalScale { none, multiplies, divides };

// The values that share a scale. The last block along either axis may be partial.
struct Block {
  std::uint64_t rows;
  std::uint64_t columns;
  bool operator==(const Block&) const = default;
};

// A stack of matrices. The parts are the codes, the scales, and then the global scale if there is one.
struct ScaledFloats {
  std::uint64_t rows = 1;  // of each matrix, as stored
  std::uint64_t columns = 1;
  Block block{1, 1};
  Packing packing = Packing::none;
  lens_dtype code_dtype = 0;
  lens_dtype scale_dtype = 0;
  lens_dtype global_dtype = 0;
  GlobalScale global = GlobalScale::none;
  bool has_global_per_matrix = false;
  bool is_swizzled = false;    // scales of one byte, in cuBLAS's tiles; one matrix, with blocks of one row
  bool is_transposed = false;  // each matrix is decoded as [columns, rows]
  unsigned element_bytes = 1;  // of the dtype that codes of a byte or less are stored in
  float global_unit = 1;       // divides the global scale

  // A `WeightSpec::Decode`.
  void operator()(const Parts& parts, std::uint64_t first_element, std::span<float> out) const;
};

using Shape = std::vector<std::uint64_t>;

inline Shape shape_of(const Tensor& tensor) { return {tensor.shape().begin(), tensor.shape().end()}; }

// The shape of the scales of a weight that has at least two axes.
Shape scale_shape(Shape weight, Block block);
// The same with the padding of cuBLAS's tiles.
Shape swizzled_shape(Shape weight, Block block);

// Why a weight cannot be decoded with this scale, whose shape should be `expected`. Empty if it can.
std::string scale_fault(const Tensor& scale, const Shape& expected);

}  // namespace lens::quantization
