#include "subject.hpp"

#include <algorithm>
#include <optional>

namespace lens::buckets {
namespace {

using enum Sense;

// The name up to the segment at `position`, without the separator.
std::string_view prefix_before(const Subject& subject, std::size_t position) {
  std::size_t length = 0;
  for (std::size_t i = 0; i < position; ++i) length += subject.path[i]->text.size() + 1;
  return subject.tensor.name().substr(0, length == 0 ? 0 : length - 1);
}

// Some writers put more segments after the parameter's name.
std::size_t leaf_position(Path path) {
  const std::size_t last = path.size() - 1;
  if (last >= 2 && path[last - 2]->text == "parametrizations") return last - 1;
  if (last >= 1 && path[last - 1]->any(quant_record)) return last - 1;
  const bool boxed = path[last]->text == "value" || path[last]->text == "raw_value";
  return last >= 2 && boxed && !path[last - 1]->any(attention) ? last - 1 : last;
}

// Keras 3 and torch's weight norm number a module's parameters instead of naming them.
Senses senses_by_position(const Subject& subject) {
  const Path path = subject.path;
  const std::string_view last = path.back()->text;
  if (last == "original0") return senses_of("=weight_g");
  if (path.size() < 2 || path[path.size() - 2]->text != "vars" || !path.back()->any(number)) return {};
  if (subject.owner.any(norm) && last == "2") return senses_of("moving_mean");
  if (subject.owner.any(norm) && last == "3") return senses_of("moving_variance");
  return senses_of(last == "0" || subject.tensor.rank() > 1 ? "weight" : "bias");
}

// Returns how many segments name the module, without wrappers at its end.
std::size_t find_owner(Subject& subject, std::size_t leaf) {
  const Path path = subject.path;
  std::size_t end = leaf;
  while (end > 0 && path[end - 1]->any(wrapper)) --end;
  const std::size_t module_end = end;
  subject.in_sequence = end > 0 && path[end - 1]->any(number);
  while (end > 0 && path[end - 1]->any(number, wrapper)) --end;
  if (end > 0) {
    subject.owner = path[end - 1]->senses;
    subject.owner_ending = path[end - 1]->ending;
  }
  if (end > 1) subject.parent = path[end - 2]->senses;
  return module_end;
}

// Looks only near the end, so that a wrapper called `lora_a` does not make a whole model an adapter.
std::optional<std::size_t> adapter_position(Path path) {
  constexpr std::size_t reach = 3;  // lora_A.default.weight
  for (std::size_t i = path.size() - std::min(reach, path.size()); i < path.size(); ++i) {
    if (path[i]->any(adapter)) return i;
    if (i > 0 && path[i]->any(up, down) && path[i - 1]->any(lora)) return i;
  }
  return std::nullopt;
}

void record(const Subject& subject, Module& module) {
  const Tensor& tensor = subject.tensor;
  module.leaves.add(subject.leaf);
  if (subject.leaf.any(weight) && !subject.leaf.any(quant_scale, zero_point, norm, mask)) {
    module.weight_rank = std::max(module.weight_rank, tensor.rank());
    module.widens |= tensor.rank() == 2 && tensor.shape()[0] > tensor.shape()[1];
  }
  const bool narrow = subject.is_integer() || (subject.is_one_byte() && subject.kind() == Kind::floating);
  const bool holds_values = subject.leaf.any(weight, blocks, projection) && tensor.rank() >= 2;
  module.quantized |= subject.leaf.any(packed, zero_point) || (narrow && holds_values);
}

}  // namespace

bool Subject::is_vector() const {
  return std::ranges::count_if(tensor.shape(), [](std::uint64_t length) { return length != 1; }) <= 1;
}

Survey::Survey(std::span<const Tensor> tensors) {
  subjects_.reserve(tensors.size());
  modules_.reserve(tensors.size());
  for (const Tensor& tensor : tensors) add(tensor);

  for (Subject& subject : subjects_) {
    if (!subject.leaf.any(weight) || !subject.is_vector()) continue;
    const auto below = modules_.find(subject.tensor.name());
    subject.has_quant_state = below != modules_.end() && below->second.leaves.any(quant_record, quant_scale);
  }
}

void Survey::add(Tensor tensor) {
  Subject& subject = subjects_.emplace_back(Subject{tensor, reader_.read(tensor.name())});
  subject.anywhere = senses_in(subject.path);
  everywhere_.add(subject.anywhere);

  const std::size_t leaf = leaf_position(subject.path);
  const std::size_t module_end = find_owner(subject, leaf);
  subject.leaf = subject.path[leaf]->senses;
  subject.leaf.add(senses_by_position(subject));
  subject.leaf_ending = subject.path[leaf]->ending;

  Module& module = modules_[prefix_before(subject, module_end)];
  subject.module = &module;
  record(subject, module);
  if (const auto position = adapter_position(subject.path)) {
    subject.is_adapter = true;
    modules_[prefix_before(subject, *position)].adapted = true;
  }
}

}  // namespace lens::buckets
