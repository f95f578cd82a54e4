// NumPy arrays inside a pickle.
#pragma once

#include <optional>

#include "lib/pickle/node.hpp"
#include "lib/torch/view.hpp"

namespace torch::numpy {

struct Dtype {
  lens_dtype dtype;
  bool is_big_endian;
};

// The parts of an array, in either of its pickled forms, in JAX's or in joblib's.
struct Array {
  const pickle::Node& dtype;
  const pickle::Node& shape;
  const pickle::Node& data;  // bytes, or a list if the array holds objects
  bool is_fortran;
  const pickle::Node& axis_order;  // from the slowest axis to the fastest, if the order is neither C's nor Fortran's

  // Nothing if the node is something else.
  static std::optional<Array> of(const pickle::Node& node);

  // False for objects, text and dates.
  [[nodiscard]] bool may_hold_numbers() const;
  [[nodiscard]] Shape read_shape() const;
  [[nodiscard]] Shape read_strides() const;
};

// Whether joblib wrote the node in place of an array, whose data then follows the node's BUILD.
bool is_joblib_wrapper(const pickle::Node& node);

// The type of a code such as "f4".
std::optional<lens_dtype> dtype_of_code(std::string_view code);

// Of a dtype object. Nothing for records and other types without a counterpart.
std::optional<Dtype> find_dtype(const pickle::Node& node);

// LENS_UNSUPPORTED for records and other types without a counterpart.
Dtype read_dtype(const pickle::Node& node);

// The value of a NumPy float or integer scalar.
std::optional<double> scalar_value(const pickle::Node& node);

}  // namespace torch::numpy
