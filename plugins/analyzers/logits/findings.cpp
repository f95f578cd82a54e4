#include "findings.hpp"

#include <fmt/core.h>

namespace lens::logits {
namespace {

std::string extent(const Outcome& outcome, const Occurrences& where) {
  return fmt::format("{} of {} positions, first at {}", where.count, outcome.summary->totals.positions,
                     outcome.place(where.first_position));
}

void check_limits(const Outcome& outcome, std::vector<Finding>& findings) {
  const Summary& summary = *outcome.summary;
  const Limits& limits = outcome.limits;
  if (summary.totals.compared == 0) return;
  if (const double share = *summary.share(summary.totals.top1_differs); share > limits.tolerance) {
    findings.push_back(
        {"top1-disagreement",
         fmt::format("the top token differs at {} of {} positions, a share of {:.4g}; the tolerance is {}",
                     summary.totals.top1_differs, summary.totals.compared, share, limits.tolerance)});
  }
  if (limits.max_kl && *summary.max_kl() > *limits.max_kl) {
    findings.push_back({"kl-limit", fmt::format("KL is {:.4g} at position {}; the limit is {}", *summary.max_kl(),
                                                outcome.place(summary.worst.front().index), *limits.max_kl)});
  }
}

void check_side(const Outcome& outcome, const Side& side, const Occurrences& non_finite, const Occurrences& masked,
                std::vector<Finding>& findings) {
  if (non_finite.count > 0) {
    findings.push_back({"non-finite",
                        fmt::format("{} holds NaN or +inf at {}, token {}", side.target, extent(outcome, non_finite),
                                    non_finite.first_token),
                        "These positions were not compared. Look for an overflow in the forward pass, as in F16, and "
                        "check the model's weights with `lens analyze`.",
                        {},
                        side.target});
  }
  if (masked.count > 0) {
    findings.push_back(
        {"missing-prediction", fmt::format("only {} masks every token at {}", side.target, extent(outcome, masked))});
  }
}

}  // namespace

std::vector<Finding> findings_of(const Outcome& outcome) {
  const Totals& totals = outcome.summary->totals;
  std::vector<Finding> findings;
  check_side(outcome, outcome.reference, totals.non_finite_in_reference, totals.masked_in_reference, findings);
  check_side(outcome, outcome.other, totals.non_finite_in_other, totals.masked_in_other, findings);
  check_limits(outcome, findings);
  if (totals.infinite_kl.count > 0) {
    findings.push_back({"infinite-kl", fmt::format("{} masks a token that the reference can predict at {}",
                                                   outcome.other.target, extent(outcome, totals.infinite_kl))});
  }
  if (totals.masked_in_both.count > 0) {
    findings.push_back({"masked-position", "both files mask every token at " + extent(outcome, totals.masked_in_both)});
  }
  if (outcome.shape.back() == 1) {
    findings.push_back({"single-token", "the last axis has size 1, so every probability is 1 whatever the logits"});
  }
  for (Finding& finding : findings) finding.tensors = {outcome.other.tensor};
  return findings;
}

}  // namespace lens::logits
