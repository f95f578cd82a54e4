// Calls that give bytes a type: array.array, np.frombuffer and their kin.
#pragma once

#include <optional>

#include "lib/pickle/bytes.hpp"
#include "lib/torch/numpy.hpp"

namespace torch {

struct Buffer {
  pickle::Bytes bytes;
  numpy::Dtype type;
  std::uint64_t offset_bytes = 0;
  std::optional<Shape> shape = std::nullopt;  // unless it is a vector of all the rest

  // Nothing for another node, and for types and arguments that are not known. The bytes are then opaque.
  static std::optional<Buffer> of(const pickle::Node& node);
};

}  // namespace torch
