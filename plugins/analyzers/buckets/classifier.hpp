// Says what each tensor is for, from its name, shape, dtype and siblings. See docs/buckets.md.
#pragma once

#include <lens/sdk/classifier.hpp>

namespace lens::buckets {

struct Classifier {
  static std::vector<std::optional<Class>> classify(std::span<const Tensor> tensors);
};

}  // namespace lens::buckets
