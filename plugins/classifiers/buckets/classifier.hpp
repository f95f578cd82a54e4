// Says what each tensor is for, from its name, shape, dtype and siblings. See docs/buckets.md.
#pragma once

#include <lens/sdk/classifier.hpp>

namespace lens::buckets {

struct Classifier {
  // Only a config gives `missing-values`, and the bundled schemes give those of the last line.
  static constexpr const char* tags =
      "mask sentinel missing-values zero-start lora-up variance centered-scale packed codes logged unknown-kind "
      "tensor-scale block-scale activation-scale rescaled rotated";

  static std::vector<std::optional<Class>> classify(std::span<const Tensor> tensors);
};

}  // namespace lens::buckets
