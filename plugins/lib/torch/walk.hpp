// Finds the tensors and other large values in a pickle's object graph, and names them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "lib/pickle/document.hpp"
#include "lib/torch/topics.hpp"

namespace torch {

enum class Role : std::uint8_t {
  tensor,
  local_part,   // one rank's part of a distributed tensor
  bookkeeping,  // holds no weights, as a device mesh does not. It has no name.
  attribute,    // held by a module, but not in its `state_dict()`. Its name begins with "_attributes."
};

enum class Form : std::uint8_t {
  tensor,     // a rebuild call, known or not, a bare storage, a NumPy array or a `Buffer`
  list,       // of numbers, to be read as a tensor
  log,        // the same, but of a record or a schedule, and not to be read
  string,     // bytes or text that may be a file or a model
  scattered,  // stands for many floats or short strings in other objects, and has no node
};

struct Leaf {
  std::string name;
  const pickle::Node* node;
  Role role;
  Form form = Form::tensor;
  Topic topic = Topic::unknown;  // set only for the other forms
};

// LENS_UNSUPPORTED if it is too long for a leaf.
void check_name(std::string_view name);

enum class Dialect : std::uint8_t {
  torch,
  // Arrays without numbers are leaves too, an object in an array without axes takes the array's name, and the parts
  // of scikit-learn's estimators go by the names that it gives them.
  numpy,
};

// Names are unique: a second "a.b" is "a.b#2". Every tensor is found, but where containers are shared so much that the
// paths outnumber the nodes, not under each of its names. `prefix` stands for the root.
std::vector<Leaf> find_tensors(const pickle::Document& document, const pickle::Node& root, std::string_view prefix = {},
                               Dialect dialect = Dialect::torch);

}  // namespace torch
