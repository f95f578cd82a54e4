#include "classifier.hpp"

#include "lib/numbering/numbering.hpp"

namespace lens::buckets {

Classes::Classes(std::span<const Tensor> tensors) : twins_(find_twins(tensors)), positions_(tensors.size()) {
  std::vector<Tensor> originals;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (twins_[i].original != i) continue;
    positions_[i] = static_cast<std::uint32_t>(originals.size());
    originals.push_back(tensors[i]);
  }
  const Evidence evidence(originals);
  labels_.reserve(originals.size());
  for (const Subject& subject : evidence.subjects()) {
    const std::string_view bucket = bucket_of(subject);
    Role role = role_of(subject, bucket);
    const std::string_view component = component_of(subject, bucket, role.layer != unknown, evidence.everywhere());
    labels_.push_back({bucket, component, std::move(role), tags_of(subject, bucket, evidence.everywhere())});
  }
}

std::optional<Classes::Entry> Classes::at(std::size_t tensor) const {
  const auto [original, number_at, number] = twins_.at(tensor);
  const auto& [bucket, component, role, tags] = labels_[positions_[original]];
  Entry entry{bucket, component, role.text, tags, role.layer};
  if (original != tensor && role.layer_at == number_at) entry.layer = number;
  return entry;
}

}  // namespace lens::buckets
