#include "classifier.hpp"

#include "component.hpp"
#include "role.hpp"
#include "tags.hpp"

namespace lens::buckets {

std::vector<std::optional<Class>> Classifier::classify(std::span<const Tensor> tensors) {
  const Evidence evidence(tensors);
  std::vector<std::optional<Class>> classes;
  classes.reserve(tensors.size());
  for (const Subject& subject : evidence.subjects()) {
    const Bucket bucket = bucket_of(subject);
    Role role = role_of(subject, bucket);
    const std::string_view component = component_of(subject, bucket, role.layer != unknown, evidence.everywhere());
    classes.emplace_back(Class{std::string(name_of(bucket)), std::string(component), std::move(role.text),
                               tags_of(subject, bucket, evidence.everywhere()), role.layer});
  }
  return classes;
}

}  // namespace lens::buckets
