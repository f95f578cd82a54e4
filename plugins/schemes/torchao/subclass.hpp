// One of torchao's tensors: its records, and the stored tensors inside it.
#pragma once

#include <map>

#include "lib/integer_codes/candidate.hpp"
#include "lib/json_walk/json.hpp"
#include "lib/quantization/scaled_floats.hpp"

namespace lens::torchao {

using integer::Refusal;
using integer::Taken;
using json_walk::Json;
using quantization::Shape;

// Subclasses that wrap each other count as one.
struct Subclass {
  std::string name;
  std::vector<Json> records = {};  // from the outside in
  // By their path inside it, such as "tensor_impl.scale".
  std::vector<std::pair<std::string, Tensor>> stored = {};
  std::vector<std::string> absent = {};
  bool is_pickled = false;

  // Of the outermost record that has it. For a dtype or an enum, its name or number.
  [[nodiscard]] const Json& attribute(std::string_view key) const;
  // Empty unless it is a list of positive integers.
  [[nodiscard]] Shape sizes(std::string_view key) const;
};

// The outermost ones. Flattened tensors whose record is lost are among them, without records.
std::vector<Subclass> subclasses_in(const Survey& checkpoint);

}  // namespace lens::torchao
