#include "targets.hpp"

std::int64_t hwy::SupportedTargets() { return lens::active_vector_targets(); }

hwy::ChosenTarget& hwy::GetChosenTarget() {
  static ChosenTarget chosen;
  return chosen;
}
