// The arguments of torch's rebuild functions. What torch would refuse is LENS_DAMAGED; what is new, LENS_UNSUPPORTED.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "lib/pickle/node.hpp"
#include "lib/torch/dtypes.hpp"

namespace torch {

using Shape = std::vector<std::uint64_t>;

// A function and its arguments.
struct Call {
  const pickle::Node& function;
  const pickle::Node& arguments;

  // Looks through `_rebuild_from_type`, which subclasses and tensors with attributes are wrapped in.
  static Call of(const pickle::Node& object);

  // The function's name if it is one of torch's, or else empty.
  [[nodiscard]] std::string_view torch_name() const;
};

// What a persistent id says of a storage.
struct StorageRef {
  std::string_view key;
  const ElementType* type;
  std::uint64_t size_bytes;
  std::uint64_t first_element = 0;  // very old files have storages that are views of others
};

// A storage's persistent id, or the call that stands for one in a plain pickle and holds the storage's bytes.
bool is_storage(const pickle::Node& node);
StorageRef read_storage(const pickle::Node& node);

// A strided tensor. Its offset and strides count elements of `type`.
struct View {
  const pickle::Node* storage;
  const ElementType* type;  // null for the type of the storage
  std::uint64_t offset;
  Shape shape;
  Shape strides;
  bool is_negated = false;
  bool is_conjugated = false;
  const pickle::Node* quantizer = nullptr;

  // One past the last element that it uses, or 0 if it is empty.
  [[nodiscard]] std::uint64_t end() const;
  [[nodiscard]] bool is_row_major() const;
};

// Nothing if the call does not make a strided tensor. Looks through parameters.
std::optional<View> read_view(const Call& call);

std::uint64_t read_size(const pickle::Node& node);
// A tuple, a list or a torch.Size.
Shape read_shape(const pickle::Node& node);
const ElementType& read_dtype(const pickle::Node& node);
std::uint64_t element_count(const Shape& shape);
Shape dense_strides(const Shape& shape, bool is_fortran);
// Whether the axes that have more than one position lie in row-major order without gaps. `expected` is the last stride.
bool is_row_major(const Shape& shape, const Shape& strides, std::uint64_t expected);

}  // namespace torch
