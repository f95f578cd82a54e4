// The tensors and nodes of a model, as onnx.proto defines them, without their values.
#pragma once

#include <deque>
#include <lens/sdk/format.hpp>

#include "wire.hpp"

namespace lens::onnx {

inline constexpr std::size_t none = SIZE_MAX;

// Where a repeated field of numbers lies in a message. It may be packed or not, and come in several runs.
struct Numbers {
  std::uint64_t field = 0;
  Range span = {};    // from the key of its first run to the end of its last
  Range packed = {};  // the values, if they are one packed run
  std::uint64_t runs = 0;
};

struct Stored {
  std::string name;       // by which nodes know it
  std::string listed_as;  // unique in the file
  std::size_t graph = 0;
  std::uint64_t type = 0;
  Shape shape = {};
  std::optional<Range> raw = {};
  Numbers numbers = {};
  bool is_external = false;
  std::string location = {}, offset = {}, length = {};
  bool is_segment = false;
  bool is_sparse = false;     // only the values that are not zero
  bool is_attribute = false;  // of a node that is no Constant, or the indexes of a sparse tensor
  bool is_cut = false;
};

struct Node {
  std::size_t graph = 0;
  std::string name = {};
  std::string op = {};
  std::vector<std::string> inputs = {};
  std::vector<std::string> outputs = {};
  std::string scopes = {};  // torch's `name_scopes`
  bool transposes_b = false;
};

struct Model {
  std::uint64_t ir_version = 0;
  std::string producer;
  std::string producer_version;
  bool has_graph = false;
  bool has_opsets = false;
  std::vector<std::size_t> parents;  // of each graph and function; a graph sees its parent's values
  std::vector<std::string> inputs;   // of all of them
  std::deque<Stored> tensors;
  std::deque<Node> nodes;      // in the order in which they run
  std::optional<Fault> fault;  // what came before it is listed
};

Model read_model(const Source& source);

}  // namespace lens::onnx
