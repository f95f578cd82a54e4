// The tensors of one adapter, sorted by the modules that they belong to.
#pragma once

#include <lens/sdk/tensor.hpp>

#include "paths.hpp"

namespace lens::adapter {

inline constexpr std::string_view peft_prefix = "base_model.model.";

// The low-rank matrices of one module. Any of them may be absent.
struct Pair {
  std::string path;
  const Member* first;                // whichever was met first
  const Member* down = nullptr;       // A
  const Member* up = nullptr;         // B
  const Member* magnitude = nullptr;  // DoRA's
  const Member* bias = nullptr;       // B's
  bool is_peft = false;               // spelled as PEFT does, and not as kohya or old diffusers
  bool is_embedding = false;
  bool is_nested = false;  // inside another pair's module: an attention's out_proj, or a second parameter

  // Both halves are there, with at least two axes each.
  [[nodiscard]] bool has_shapes() const;
  // Of their product, [out, in]. A has elements.
  [[nodiscard]] std::vector<std::uint64_t> matrix_shape() const {
    return {up->shape()[0], down->element_count() / down->shape()[0]};
  }
};

// A tensor that replaces the base's.
struct Replacement {
  std::string path;
  const Member* tensor;
};

struct Misnamed {
  const Member* tensor;
  const char* key;
  std::string fault;
};

struct Contents {
  // `is_custom` says that the model is a class of the user's, whose own modules may be named like wrappers.
  Contents(std::span<const Member* const> members, bool is_custom);

  std::vector<Pair> pairs;
  std::vector<Replacement> replacements;
  std::vector<const Member*> token_rows;  // of `trainable_token_indices`
  std::vector<const Member*> unknown;     // of some variant of LoRA
  std::vector<Misnamed> misnamed;         // for PEFT. They are also listed above, as if they were named rightly.
  bool keeps_default_name = false;        // as in "lora_A.default.weight"
  bool has_other_names = false;           // as in "lora_A.style.weight"
};

std::string_view own_name(const Member& member);

}  // namespace lens::adapter
