#include "keras.hpp"

#include <algorithm>

#include "lib/numbering/numbering.hpp"

namespace lens::buckets {
namespace {

using enum Sense;

constexpr std::size_t max_keras_weights = 64;

std::string_view name_in_norm(KerasLayer layer, std::size_t position) {
  const Subject& subject = *layer[position];
  const std::size_t count = layer.size();
  // The preprocessing layer has a mean, a variance and a counter.
  if (count == 3 && layer.back()->is_integer()) return position == 1 ? "moving_variance" : "moving_mean";
  if (!subject.owner.any(batch_norm) && count <= 2) return position == 0 ? "=gamma" : "=beta";
  // Gamma and beta are each optional. Models drop gamma far more often, since the next layer can scale.
  if (count > 4 && position >= 2) return "moving_mean";
  if (position + 1 == count) return "moving_variance";
  if (position + 2 == count) return "moving_mean";
  return position == 0 && count >= 4 ? "=gamma" : "=beta";
}

// A bias has the kernel's output axes. A GRU has two of them in one matrix.
bool is_bias_of(const Tensor& tensor, const Tensor& kernel, std::size_t position) {
  const auto shape = tensor.shape();
  if (shape.size() == 1) return true;
  if (position == 2 && shape.size() == 2 && shape[0] == 2 && shape[1] == kernel.shape().back()) return true;
  const auto fits = [](std::uint64_t length, std::uint64_t of_kernel) { return length == of_kernel || length == 1; };
  return shape.size() < kernel.rank() && std::ranges::equal(shape, kernel.shape().last(shape.size()), fits);
}

std::string_view name_in_layer(KerasLayer layer, std::size_t position) {
  const Subject& subject = *layer[position];
  const Tensor& first = layer.front()->tensor;
  if (subject.owner.any(activation)) return "=alpha";
  if (subject.owner.any(spectral)) return position == 0 ? "kernel" : "=u";
  const bool are_alike = std::ranges::all_of(layer, [&](const Subject* other) {
    return other->is_integer() || std::ranges::equal(other->tensor.shape(), first.shape());
  });
  if (subject.owner.any(norm) && are_alike) return name_in_norm(layer, position);
  if (first.rank() < 2 || subject.tensor.rank() == 0) return {};
  if (position == 0) {
    const bool is_batched_table = first.rank() == 3 && first.shape()[0] == 1 && subject.owner.any(embedding, token);
    return is_batched_table ? "embedding" : "kernel";
  }
  if (layer.front()->is_integer() && (position > 1 || layer.size() == 2)) {
    return subject.is_integer() ? "zero_point" : "weight_scale";
  }
  if (!is_bias_of(subject.tensor, first, position)) return "kernel";
  return layer[position - 1]->tensor.rank() >= 2 ? "bias" : "";
}

}  // namespace

std::optional<std::size_t> keras_position(const Subject& subject) {
  const Path path = subject.path;
  if (path.size() < 2 || path[path.size() - 2]->text != "vars" || subject.anywhere.any(optimizer)) return std::nullopt;
  const auto position = numbering::number(path.back()->text);
  return position && *position < max_keras_weights ? position : std::nullopt;
}

Senses keras_senses(KerasLayer layer, std::size_t position) {
  if (std::ranges::count(layer, nullptr) > 0) return {};
  const std::string_view name = name_in_layer(layer, position);
  Senses senses = senses_of(name);
  // A norm's only weight is its beta if it was built with scale=False.
  if (name == "=gamma" && layer.size() == 1 && layer[0]->owner.any(optional_gain)) senses.add(zero_start);
  return senses;
}

bool is_keras_second_moment(const Subject& subject) {
  if (subject.path.front()->text != "optimizer_weights") return false;
  const std::string_view leaf = subject.path.back()->text;
  return leaf.ends_with("_velocity") || leaf.ends_with("_velocity_hat") || leaf.ends_with("_accumulator") ||
         has_word("v:0 vhat:0 rms:0 accumulator:0", leaf);
}

}  // namespace lens::buckets
