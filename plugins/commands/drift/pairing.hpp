// Which weights of two saves are the same ones, and which are left over.
#pragma once

#include <lens/sdk/session.hpp>
#include <optional>
#include <string>
#include <vector>

namespace lens::drift {

struct Pairing {
  // The trained weights of one side.
  struct Side {
    double value_count = 0;
    double own_value_count = 0;  // in weights that the other side lacks
    std::vector<std::string> own_names = {};

    [[nodiscard]] double own_share() const { return own_value_count > 0 ? own_value_count / value_count : 0; }
  };

  std::vector<Pair> pairs;   // tied weights once
  std::optional<Pair> loss;  // `torch.save({"loss": loss})` stores it as a tensor
  std::vector<std::string> reshaped;
  Side base;
  Side other;
  bool is_filtered = false;  // --include or --exclude left out a trained weight

  [[nodiscard]] std::size_t unmatched_count() const {
    return base.own_names.size() + other.own_names.size() + reshaped.size();
  }
  // Both have weights, and they share none, or fewer than have changed their shape.
  [[nodiscard]] bool is_other_model() const {
    return pairs.empty() ? (base.value_count > 0) == (other.value_count > 0) : reshaped.size() > pairs.size();
  }
};

Pairing pair_weights(const Input& base, const Input& other);

// What a change in the set of weights calls for. A finding whose `file` is set is against the base.
std::vector<Finding> findings_of(const Pairing& pairing, const Input& base, bool is_base_first);

}  // namespace lens::drift
