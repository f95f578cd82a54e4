// Where a file has the experts that a pair of `target_parameters` is for.
#pragma once

#include "base.hpp"
#include "contents.hpp"
#include "settings.hpp"

namespace lens::adapter {

// For a pair that adapts a parameter, such as fused experts, the paths that this may have. Empty for any other pair.
std::vector<std::string> parameters_of(const Pair& pair, const Targets& targets);

struct ExpertTensor {
  const Member* tensor;
  std::uint64_t expert_count;
  std::uint64_t expert = unknown;  // unless it holds all of them
  std::uint64_t first_row = 0;     // of the fused matrix
  bool is_transposed = false;      // [experts, in, out]
};

// Empty if the pair is not for this parameter, such as "gate_up_proj". Its name does not say, but its shape does.
std::vector<ExpertTensor> expert_tensors(Base& model, const Pair& pair, std::string_view parameter);

}  // namespace lens::adapter
