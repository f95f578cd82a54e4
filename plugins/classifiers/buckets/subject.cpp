#include "subject.hpp"

#include <algorithm>
#include <optional>
#include <unordered_set>

#include "extras.hpp"
#include "keras.hpp"
#include "lib/numbering/numbering.hpp"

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
  if (end > 1) {
    subject.parent = path[end - 2]->senses;
    subject.parent_ending = path[end - 2]->ending;
  }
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
    module.has_filled_weight |= tensor.element_count() > 0;
    // Flax and Keras put a kernel's window and inputs first, and torch its outputs.
    const bool has_outputs_last = subject.leaf.any(outputs_last);
    const auto shape = tensor.shape();
    module.widens |= shape.size() == 2 && (has_outputs_last ? shape[1] > shape[0] : shape[0] > shape[1]);
    module.lacks_window |= has_outputs_last && shape.size() >= 4 && shape[0] != shape[1];
  }
  module.has_output_mask |= subject.path.back()->text == "output_mask";
  const bool narrow = subject.is_integer() || (subject.is_one_byte() && subject.kind() == Kind::floating);
  const bool holds_values = subject.leaf.any(weight, blocks, projection) && tensor.rank() >= 2;
  module.quantized |= subject.leaf.any(packed, zero_point) || (narrow && holds_values);
}

}  // namespace

bool Subject::is_vector() const {
  return std::ranges::count_if(tensor.shape(), [](std::uint64_t length) { return length != 1; }) <= 1;
}

Evidence::Evidence(std::span<const Tensor> tensors) {
  subjects_.reserve(tensors.size());
  modules_.reserve(tensors.size());
  for (const Tensor& tensor : tensors) add(tensor);
  name_keras_weights();
  compare_empty_tensors();
  for (const auto& [name, module] : modules_) {
    const std::size_t end = name.find_last_of("./");
    if (module.weight_rank < 2 || end == std::string_view::npos) continue;
    if (const auto parent = modules_.find(name.substr(0, end)); parent != modules_.end())
      parent->second.has_submodules = true;
  }

  for (Subject& subject : subjects_) {
    if (subject.tensor.rank() == 1 && is_named_as_logged(subject)) {
      subject.module->logged_length = std::max(subject.module->logged_length, subject.tensor.element_count());
    }
    if (!subject.leaf.any(weight) || !subject.is_vector()) continue;
    const auto below = modules_.find(subject.tensor.name());
    subject.has_quant_state = below != modules_.end() && below->second.leaves.any(quant_record, quant_scale);
  }
}

void Evidence::name_keras_weights() {
  for (const auto& [module, layer] : keras_layers_) {
    for (std::size_t position = 0; position < layer.size(); ++position) {
      if (layer[position] == nullptr) continue;
      Subject& subject = subjects_[layer[position] - subjects_.data()];
      subject.leaf.add(keras_senses(layer, position));
      record(subject, *module);
    }
  }
}

void Evidence::compare_empty_tensors() {
  const auto is_empty = [](const Subject& subject) { return subject.tensor.element_count() == 0; };
  if (std::ranges::none_of(subjects_, is_empty)) return;
  std::unordered_set<std::string> filled;
  bool has_matrices = false;
  for (const Subject& subject : subjects_) {
    if (is_empty(subject)) continue;
    filled.insert(numbering::without_numbers(subject.tensor.name()));
    has_matrices |= !subject.is_vector();
  }
  for (Subject& subject : subjects_) {
    if (!is_empty(subject)) continue;
    subject.has_filled_sibling = filled.contains(numbering::without_numbers(subject.tensor.name()));
    subject.is_beside_matrices = has_matrices;
  }
}

void Evidence::add(Tensor tensor) {
  Subject& subject = subjects_.emplace_back(Subject{tensor, reader_.read(tensor.name())});
  for (const Segment* segment : subject.path) subject.anywhere.add(segment->senses);
  everywhere_.add(subject.anywhere);

  const std::size_t leaf = leaf_position(subject.path);
  const std::size_t module_end = find_owner(subject, leaf);
  subject.leaf = subject.path[leaf]->senses;
  // torch's weight norm numbers its two parameters.
  if (subject.path.back()->text == "original0") subject.leaf.add(senses_of("=weight_g"));
  subject.leaf_ending = subject.path[leaf]->ending;
  for (const Segment* segment : subject.path) {
    subject.is_in_log |= segment != subject.path.back() && segment->ending.any(logbook);
    if (segment->any(number)) continue;
    subject.list = segment->senses;
    subject.list_ending = segment->ending;
  }

  Module& module = modules_[prefix_before(subject, module_end)];
  subject.module = &module;
  if (const auto position = keras_position(subject)) {
    std::vector<const Subject*>& layer = keras_layers_[&module];
    layer.resize(std::max(layer.size(), *position + 1));
    layer[*position] = &subject;
  } else {
    record(subject, module);
  }
  if (const auto position = adapter_position(subject.path)) {
    subject.is_adapter = true;
    modules_[prefix_before(subject, *position)].adapted = true;
  }
}

}  // namespace lens::buckets
