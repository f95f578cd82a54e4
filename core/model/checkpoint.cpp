#include "model/checkpoint.hpp"

namespace lens::core {

DocumentEntry DocumentEntry::from(const lens_document* given) {
  const lens_document plain = widened(given);
  return {plain.flags, copied(plain.name), copied(plain.prefix), copied(plain.file), copied(plain.json)};
}

std::size_t Checkpoint::member_count() const {
  return tensors.size() + (std::ranges::partition_point(derived, &Tensor::is_decoded) - derived.begin());
}

Few<std::size_t> Checkpoint::roots_of(std::size_t index) const {
  if (!at(index).derivation) return {untied(index)};
  Few<std::size_t> roots;
  for (const std::size_t input : at(index).derivation->inputs) {
    for (const std::size_t root : roots_of(input)) roots.push_back(root);
  }
  return roots;
}

bool Checkpoint::is_readable(std::size_t index) const {
  const Tensor& tensor = at(untied(index));
  if (!tensor.is_readable() || !tensor.derivation) return tensor.is_readable();
  const std::vector<std::size_t>& inputs = tensor.derivation->inputs;
  return std::ranges::all_of(inputs, [&](std::size_t input) { return is_readable(input); });
}

void Checkpoint::add_failure(const Error& error) {
  if (!contains(failures, std::string_view(error.what()), &Error::what)) failures.push_back(error);
}

void Checkpoint::prove(Tensor& tensor) {
  if (!std::exchange(tensor.is_proven, true) && !tensor.is_alias()) bytes_checksummed += tensor.stored_bytes();
}

void Checkpoint::close() {
  for (Tensor& tensor : std::span(tensors).first(remains ? 0 : tensors.size())) {
    tensor.pieces = std::vector<Piece>();
    tensor.copies = {};
  }
  while (!derived.empty() && derived.back().is_view()) derived.pop_back();
  final_coverage = coverage();
  documents.clear();
  base = nullptr;
  open.reset();
}

Coverage Checkpoint::coverage() const {
  if (final_coverage) return *final_coverage;
  Coverage counts;
  for (const Tensor& tensor : tensors) {
    if (tensor.is_alias()) ++counts.tied;
    if (!tensor.selected) {
      ++counts.unselected;
      continue;
    }
    switch (tensor.state) {
      case TensorState::read:
        ++counts.read;
        if (!tensor.is_alias()) counts.bytes_read += tensor.stored_bytes();
        break;
      case TensorState::lost: ++counts.lost; break;
      case TensorState::placeholder: ++counts.placeholders; break;
      case TensorState::undecodable:
      case TensorState::unavailable: ++counts.unchecked; break;
      case TensorState::stored: break;
    }
  }
  return counts;
}

std::uint64_t Checkpoint::size_bytes() const {
  std::uint64_t total = 0;
  for (const auto& [file, size] : file_sizes) total += size;
  return total;
}

std::uint64_t Checkpoint::parameter_count() const {
  std::uint64_t total = 0;
  for (std::size_t i = 0; i < tensors.size() + derived.size(); ++i) {
    const Tensor& tensor = at(i);
    if (tensor.is_alias() || tensor.is_side || tensor.bucket == bucket::optimizer || tensor.part_of != no_tensor)
      continue;
    // Quantized weights are tied if their codes are.
    if (tensor.derivation && !tensor.is_view() && at(tensor.derivation->inputs.front()).is_alias()) continue;
    total += std::min(tensor.element_count, unknown - total);
  }
  return total;
}

std::uint64_t Checkpoint::stored_bytes(std::size_t index) const {
  const Tensor& tensor = at(index);
  if (!tensor.derivation || tensor.is_view()) return tensor.stored_bytes();
  std::uint64_t total = 0;
  for (const std::size_t part : tensor.derivation->inputs) total += at(part).stored_bytes();
  return total;
}

}  // namespace lens::core
