// Which tensors a rule applies to, and with which parameters.
#pragma once

#include "config/config.hpp"
#include "model/checkpoint.hpp"

namespace lens::core {

// What a rule's `match`, `except` and `overrides` say of a tensor.
struct Terms {
  bool applies = false;
  Severity severity = Severity::error;
  std::vector<double> params = {};
  bool depend_on_name = false;  // otherwise they hold for all tensors of its kind
};

Terms terms_of(const Rule& rule, const Tensor& tensor);

// Tensors of one kind have the same bucket, component, tags and dtype. A checkpoint has few kinds.
struct TensorKinds {
  explicit TensorKinds(const Checkpoint& checkpoint);

  std::size_t count = 0;
  std::vector<std::uint32_t> of_members;
  std::vector<std::uint32_t> tied_last;  // the members, in their order otherwise
};

}  // namespace lens::core
