#include "outputs.hpp"

#include <fmt/core.h>

#include <limits>

namespace lens::logits {
namespace {

std::string extent(const Outcome& outcome, const Occurrences& where) {
  return fmt::format("{} of {} positions, first at {}", where.count, outcome.summary->totals.positions,
                     outcome.place(where.first_position));
}

Finding sized(Finding finding, double size) {
  finding.size = std::min(size, std::numeric_limits<double>::max());
  return finding;
}

void add_if_any(const Occurrences& where, Finding finding, std::vector<Finding>& findings) {
  if (where.count > 0) findings.push_back(sized(std::move(finding), static_cast<double>(where.count)));
}

// A good quantization has a rare position that is far off, so one alone, or one in a hundred, proves nothing.
bool has_garbled_share(const Totals& totals) {
  return totals.garbled.count > 1 && totals.garbled.count * 100 > totals.compared;
}

void check_limits(const Outcome& outcome, std::vector<Finding>& findings) {
  const Summary& summary = *outcome.summary;
  const Limits& limits = outcome.limits;
  if (summary.totals.compared == 0) return;
  if (const double share = *summary.share(summary.totals.top1_differs); share > limits.tolerance) {
    findings.push_back(
        sized({"top1-disagreement",
               fmt::format("the top token differs at {} of {} positions, a share of {:.4g}; the tolerance is {}",
                           summary.totals.top1_differs, summary.totals.compared, share, limits.tolerance)},
              share));
  }
  if (limits.max_kl && *summary.max_kl() > *limits.max_kl) {
    findings.push_back(sized({"kl-limit", fmt::format("KL is {:.4g} at position {}; the limit is {}", *summary.max_kl(),
                                                      outcome.place(summary.worst.front().index), *limits.max_kl)},
                             *summary.max_kl()));
  }
  if (const Occurrences& garbled = summary.totals.garbled; !limits.max_kl && has_garbled_share(summary.totals)) {
    add_if_any(garbled,
               {"garbled-positions", fmt::format("KL is above {} at {}", garbled_kl, extent(outcome, garbled))},
               findings);
  }
}

void check_side(const Outcome& outcome, const Side& side, const Occurrences& non_finite, const Occurrences& masked,
                std::vector<Finding>& findings) {
  add_if_any(non_finite,
             {.rule = rule_id::non_finite,
              .message = fmt::format("{} holds NaN or +inf at {}, token {}", side.target, extent(outcome, non_finite),
                                     non_finite.first_token),
              .advice = "These positions were not compared. Look for an overflow in the forward pass, as in F16, and "
                        "check the model's weights with `lens analyze`.",
              .file = side.target},
             findings);
  add_if_any(
      masked,
      {"missing-prediction", fmt::format("only {} masks every token at {}", side.target, extent(outcome, masked))},
      findings);
}

}  // namespace

std::vector<Finding> findings_of(const Outcome& outcome) {
  const Totals& totals = outcome.summary->totals;
  std::vector<Finding> findings;
  check_side(outcome, outcome.reference, totals.non_finite_in_reference, totals.masked_in_reference, findings);
  check_side(outcome, outcome.other, totals.non_finite_in_other, totals.masked_in_other, findings);
  check_limits(outcome, findings);
  add_if_any(totals.infinite_kl,
             {"infinite-kl", fmt::format("{} masks a token that the reference can predict at {}", outcome.other.target,
                                         extent(outcome, totals.infinite_kl))},
             findings);
  add_if_any(totals.masked_in_both,
             {"masked-position", "both files mask every token at " + extent(outcome, totals.masked_in_both)}, findings);
  if (outcome.shape.back() == 1) {
    findings.push_back({"single-token", "the last axis has size 1, so every probability is 1 whatever the logits"});
  }
  for (Finding& finding : findings) finding.tensors = {outcome.other.tensor};
  return findings;
}

}  // namespace lens::logits
