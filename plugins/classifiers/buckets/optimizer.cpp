#include "labels.hpp"

#include <algorithm>

#include "keras.hpp"

namespace lens::buckets {
namespace {

using enum Sense;

Path::iterator find(Path path, Sense sense) {
  return std::ranges::find_if(path, [sense](const Segment* segment) { return segment->any(sense); });
}

bool in_optimizer_container(Path path) {
  const auto container = find(path, optimizer);
  if (container == path.end()) return false;
  // Flax's old optimizers hold the model itself as `target`.
  return container + 1 == path.end() || !container[1]->any(target);
}

// `opt` and `state` are also names of modules, so what follows them has to look like an optimizer's.
bool in_doubtful_container(const Subject& subject) {
  const Path path = subject.path;
  const bool is_parameter = subject.leaf.any(weight, bias);
  if (!is_parameter && subject.module->leaves.any(step) && !subject.module->leaves.any(weight) &&
      (subject.owner.any(weight, bias) || (subject.in_sequence && subject.owner.any(maybe_optimizer)))) {
    return true;
  }
  bool follows_container = false;
  for (std::size_t i = 0; i < path.size(); ++i) {
    // optax mirrors the model's tree under each slot, whereas `state.mu.weight` is a layer called mu.
    if (follows_container && path[i]->any(maybe_slot) && i + 2 < path.size()) return true;
    follows_container = path[i]->any(maybe_optimizer) || (follows_container && path[i]->any(number));
  }
  return false;
}

}  // namespace

bool is_optimizer_state(const Subject& subject) {
  if (subject.anywhere.any(slot)) return true;
  if (subject.module->leaves.any(slot) && !subject.leaf.any(weight, bias)) return true;
  if (subject.anywhere.any(optimizer)) return in_optimizer_container(subject.path);
  return subject.anywhere.any(maybe_optimizer) && in_doubtful_container(subject);
}

bool is_second_moment(const Subject& subject) {
  if (is_keras_second_moment(subject)) return true;
  // The parameter's name may be in the path too, and may hold any word, so only the slot is asked.
  const Path path = subject.path;
  auto found = find(path, slot);
  if (found == path.end()) found = find(path, maybe_slot);
  return found != path.end() && (*found)->any(second_moment);
}

}  // namespace lens::buckets
