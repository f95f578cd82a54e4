// Tells damage from design. Pruning, padding and repeated heads leave bands too, but the model shows that they are
// meant: the next matrix has the matching lines, or every layer has the same band.
#pragma once

#include <map>

#include "bands.hpp"
#include "lib/weights/weights.hpp"

namespace lens::slices {

// By the index of the tensor. Most tensors have none.
using BandsByTensor = std::map<std::uint64_t, std::vector<Band>>;

enum class Verdict {
  design,
  cloned,      // every expert of every layer is the same
  unknown,     // the tensors that would tell were not selected
  damage,      // in this tensor
  everywhere,  // the same rank's share of most matrices
};

struct Judged {
  Tensor tensor;
  Band band;
  std::optional<Share> share;
  bool has_peers = false;
  bool is_paired = false;
  Verdict verdict = Verdict::design;
};

inline bool is_along_tokens(const Judged& one) {
  return is_token_table(one.tensor) && one.band.axis.length == std::ranges::max(one.tensor.shape());
}

// Whether rows repeat those that lie a whole number of pages before them.
bool is_pages_apart(const Judged& one);

// In the order of the tensors. An odd band counts from `factor`.
std::vector<Judged> judge_bands(const Checkpoint& checkpoint, const BandsByTensor& bands, double factor);

}  // namespace lens::slices
