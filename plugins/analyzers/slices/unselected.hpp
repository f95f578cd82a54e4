#pragma once

#include <set>

#include "partners.hpp"

namespace lens::slices {

// The evidence that --include or --exclude has left out.
class Unselected {
 public:
  explicit Unselected(const Checkpoint& checkpoint) {
    for (const Member& member : checkpoint.members()) {
      if (member.is_selected() || member.is_side() || !is_weight(member) || member.rank() < 2) continue;
      // The codes of a quantized weight are read along with it.
      if (member.part_of() != unknown) continue;
      roles_.insert(member.role());
      modules_.insert(module_of(member));
    }
  }

  [[nodiscard]] bool could_explain(const Judged& one) const {
    if (one.band.fault == Fault::odd || (is_along_tokens(one) && !one.band.is_last())) return false;
    if (!one.has_peers && roles_.contains(one.tensor.role())) return true;
    return one.band.axis.along != Along::experts && modules_.contains(module_of(one.tensor));
  }

 private:
  using Module = std::pair<std::uint64_t, std::string_view>;

  static Module module_of(const Tensor& tensor) {
    if (is_token_table(tensor)) return {unknown, component::embedding};
    return is_in_closed_module(tensor) ? Module(tensor.layer(), tensor.component()) : Module();
  }

  std::set<std::string_view> roles_;
  std::set<Module> modules_;
};

}  // namespace lens::slices
