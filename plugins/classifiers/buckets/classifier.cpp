#include "classifier.hpp"

#include "labels.hpp"

namespace lens::buckets {

std::vector<std::optional<Class>> Classifier::classify(std::span<const Tensor> tensors) {
  const Evidence evidence(tensors);
  std::vector<std::optional<Class>> classes;
  classes.reserve(tensors.size());
  for (const Subject& subject : evidence.subjects()) {
    const std::string_view bucket = bucket_of(subject);
    Role role = role_of(subject, bucket);
    const std::string_view component = component_of(subject, bucket, role.layer != unknown, evidence.everywhere());
    classes.emplace_back(Class{std::string(bucket), std::string(component), std::move(role.text),
                               tags_of(subject, bucket, evidence.everywhere()), role.layer});
  }
  return classes;
}

}  // namespace lens::buckets
