// A classifier is a class with
//   static std::vector<std::optional<lens::Class>> classify(std::span<const lens::Tensor> tensors);
// which returns one entry per tensor: nothing for those that it leaves to other classifiers. Any type will do whose
// `at(i)` gives such an entry. It should also have
//   static constexpr std::array tags{"mask", "codes"};  // all that it can give; or one string, as "mask codes"
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tensor.hpp"

namespace lens {

// See `lens_class`.
struct Class {
  std::string bucket = "other";
  std::string component = "other";
  std::string role = {};
  std::string tags = {};
  std::uint64_t layer = unknown;
};

template <class Classifier>
lens_extension classifier() {
  const char* tags = nullptr;
  if constexpr (requires { tags = Classifier::tags; }) {
    tags = Classifier::tags;
  } else if constexpr (requires { Classifier::tags; }) {
    static const std::string declared = detail::words(Classifier::tags);
    tags = declared.c_str();
  }
  static const lens_classifier table{
      sizeof(lens_classifier),
      [](const lens_tensor_info* const* infos, size_t count, const lens_class_sink* results, const lens_sink* error) {
        return guard(error, [&] {
          const std::vector<Tensor> tensors(infos, infos + count);
          const auto classes = Classifier::classify(tensors);
          for (std::size_t i = 0; i < count; ++i) {
            if (const auto& found = classes.at(i)) {
              const lens_class result{sizeof(lens_class), to_c(found->bucket), to_c(found->component),
                                      to_c(found->role),  to_c(found->tags),   found->layer};
              results->set(results->context, i, &result);
            }
          }
        });
      },
      tags};
  return {LENS_EXT_CLASSIFIER, &table};
}

}  // namespace lens
