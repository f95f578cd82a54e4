#pragma once

#include <cstdint>
#include <string_view>

#include <lens/abi/base.h>

namespace torch {

enum class Coding : std::uint8_t { plain, quantized, float4 };

struct ElementType {
  std::string_view name;           // in the module `torch`
  std::string_view storage_class;  // empty for a type that is saved in an untyped storage
  lens_dtype dtype;                // of one stored element
  Coding coding = Coding::plain;
  std::string_view label = {};  // for the report, unless that is the name of `dtype`
  std::uint32_t values_per_element = 1;

  [[nodiscard]] std::uint64_t bytes() const;
};

// Null if the name is unknown.
const ElementType* type_named(std::string_view name);
const ElementType* type_of_storage(std::string_view class_name);

// One of some little-endian elements. Real types only.
double value_at(std::string_view elements, lens_dtype dtype, std::size_t index);

}  // namespace torch
