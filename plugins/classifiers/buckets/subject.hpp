// The evidence about each tensor: its name, shape and dtype, and what stands beside it.
#pragma once

#include <lens/sdk/tensor.hpp>
#include <span>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "name.hpp"

namespace lens::buckets {

// What the tensors directly under one prefix have among them.
struct Module {
  Senses leaves;
  std::size_t weight_rank = 0;  // the highest of its weights
  bool widens = false;          // a weight has more outputs than inputs
  bool lacks_window = false;    // a weight has a convolution's rank, but no square window
  bool quantized = false;       // it holds quantized values
  bool has_filled_weight = false;
  bool has_output_mask = false;
  bool has_submodules = false;      // with matrices of their own
  std::uint64_t logged_length = 0;  // of a series of losses or metrics
  bool adapted = false;             // a low-rank adapter hangs under it
};

struct Subject {
  Tensor tensor;
  std::vector<const Segment*> path;
  Senses anywhere = {};  // in the whole name
  Senses leaf = {};      // the parameter's own name, such as `weight`
  Senses leaf_ending = {};
  Senses owner = {};  // the nearest module with a telling name, such as `q_proj`
  Senses owner_ending = {};
  Senses parent = {};  // the segment before the owner
  Senses parent_ending = {};
  Senses list = {};  // the last segment that is no number, which names the list that the tensor is an entry of
  Senses list_ending = {};
  bool is_in_log = false;  // under a key such as `history`
  // Only of an empty tensor: whether one that differs only in its numbers has values, and whether any matrix has.
  bool has_filled_sibling = false;
  bool is_beside_matrices = false;
  bool in_sequence = false;      // the owner is a list, as in `conv.1.weight`
  bool is_adapter = false;       // one of an adapter's own matrices
  bool has_quant_state = false;  // bitsandbytes keeps its tables under the weight's name
  Module* module = nullptr;

  [[nodiscard]] Kind kind() const { return is_dtype(tensor.dtype()) ? traits(tensor.dtype()).kind : Kind::floating; }
  [[nodiscard]] bool is_integer() const { return kind() == Kind::signed_integer || kind() == Kind::unsigned_integer; }
  [[nodiscard]] bool is_one_byte() const { return is_dtype(tensor.dtype()) && traits(tensor.dtype()).bytes == 1; }
  [[nodiscard]] bool is_scalar() const { return tensor.element_count() == 1; }
  // Also a vector with axes of length 1, as kept for broadcasting.
  [[nodiscard]] bool is_vector() const;
};

class Evidence {
 public:
  explicit Evidence(std::span<const Tensor> tensors);
  Evidence(const Evidence&) = delete;
  Evidence& operator=(const Evidence&) = delete;

  [[nodiscard]] std::span<const Subject> subjects() const { return subjects_; }
  [[nodiscard]] Senses everywhere() const { return everywhere_; }

 private:
  void add(Tensor tensor);
  void name_keras_weights();
  void compare_empty_tensors();

  NameReader reader_;
  std::unordered_map<std::string_view, Module> modules_;
  std::vector<Subject> subjects_;  // never moves
  std::unordered_map<Module*, std::vector<const Subject*>> keras_layers_;
  Senses everywhere_;
};

}  // namespace lens::buckets
