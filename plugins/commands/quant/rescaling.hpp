// AWQ and SmoothQuant move a factor for each channel between neighbouring tensors, so a sound weight can be far from
// the base's. This finds out whether they did, and what can still be said.
#pragma once

#include <map>

#include "entry.hpp"

namespace lens::quant {

Rescaling rescaling_of(const std::vector<Entry>& entries);

class Factors {
 public:
  explicit Factors(const Outcome& outcome);

  [[nodiscard]] bool may_have_moved(const Entry& entry) const;

  // By how much all weights of its layer grew, beyond what the layer's norms gave up. About 1 or less if it is sound.
  [[nodiscard]] std::optional<double> layer_gain(const Entry& entry) const;

 private:
  struct Layer {
    std::optional<double> least_weight_gain;
    std::optional<double> least_norm_gain;
    bool scales_input = false;
  };

  bool is_rescaled_;
  bool are_norms_kept_ = false;
  std::map<std::uint64_t, Layer> layers_;
};

}  // namespace lens::quant
