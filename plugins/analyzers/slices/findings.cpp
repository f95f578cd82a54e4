#include "findings.hpp"

#include <fmt/core.h>

#include <lens/text.hpp>
#include <tuple>

namespace lens::slices {
namespace {

// The damaged bands of one kind in one tensor, the largest first.
using Damage = std::vector<const Judged*>;

std::string span_text(std::string_view noun, std::uint64_t first, std::uint64_t count) {
  return count == 1 ? fmt::format("{} {}", noun, first) : fmt::format("{}s {} to {}", noun, first, first + count - 1);
}

std::string_view noun_of(Along along) {
  return along == Along::experts   ? "expert"
         : along == Along::columns ? "column"
         : along == Along::stack   ? "slice"
                                   : "row";
}

std::string lines_text(const Judged& one) {
  const Band& band = one.band;
  if (band.axis.along == Along::stacked_rows) {
    const std::uint64_t rows = one.tensor.shape()[band.axis.number];
    const std::string_view noun = one.tensor.component() == component::expert ? "expert" : "matrix";
    return fmt::format("{}, from row {} of {} {} on,", counted(band.size(), "row"), band.begin % rows, noun,
                       band.begin / rows);
  }
  const bool needs_axis = one.tensor.rank() > 2 && band.axis.along != Along::experts;
  return fmt::format("{} of {}{}", span_text(noun_of(band.axis.along), band.begin, band.size()), band.axis.length,
                     needs_axis ? fmt::format(" (axis {})", band.axis.number) : "");
}

std::string fault_text(const Band& band) {
  const bool is_one = band.size() == 1;
  const std::string_view noun = noun_of(band.axis.along);
  if (band.fault == Fault::dead) return is_one ? "is zero" : "are zero";
  if (band.fault == Fault::odd) {
    return fmt::format("{} {:.3g} times {} than the other {}s", is_one ? "is" : "are", band.oddness(),
                       band.factor > 1 ? "larger" : "smaller", noun);
  }
  if (band.distance == 1 && !is_one) return fmt::format("all repeat {} {}", noun, band.begin - 1);
  return fmt::format("{} {}{}", is_one ? "repeats" : "repeat",
                     span_text(noun, band.begin - band.distance, std::min(band.distance, band.size())),
                     band.size() > band.distance ? " over and over" : "");
}

std::string message_of(const std::vector<Damage>& tensors) {
  const Judged& one = *tensors.front().front();
  if (one.verdict == Verdict::cloned) return "all the experts of each layer are equal";
  std::string text =
      fmt::format("{}{} {}", one.tensor.is_decoded() ? "once decoded, " : "", lines_text(one), fault_text(one.band));
  if (const std::optional<Share>& share = one.share) {
    text +=
        fmt::format(", which is the share of {} of {}", span_text("rank", share->first, share->count), share->ranks);
  }
  if (const std::size_t more = tensors.front().size() - 1; more > 0)
    text += fmt::format("; it has {} like that", counted(more, "more band"));
  if (one.verdict == Verdict::everywhere)
    return text + fmt::format(". It is the same in {} tensors, so throughout the model", tensors.size());
  if (tensors.size() > 1) return text + fmt::format(". It is the same in {} tensors", tensors.size());
  return one.has_peers ? text + ". The other layers do not have that" : text;
}

lens_region region_of(const Judged& one) {
  const Band& band = one.band;
  if (band.axis.along != Along::stacked_rows) return {one.tensor.index(), band.axis.number, band.begin, band.end};
  return {one.tensor.index(), unknown, band.begin * one.tensor.row_length(), band.end * one.tensor.row_length()};
}

Finding finding_for(const std::vector<Damage>& tensors) {
  const Judged& first = *tensors.front().front();
  Finding finding{.rule = first.verdict == Verdict::cloned  ? rule_id::cloned_experts
                          : first.band.fault == Fault::dead ? rule_id::dead_slice
                          : first.band.fault == Fault::odd  ? rule_id::odd_slice
                                                            : rule_id::repeated_slice,
                  .message = message_of(tensors)};
  // A baseline accepts a band only where it was.
  if (first.verdict != Verdict::cloned) {
    finding.key = first.share ? fmt::format("rank:{}/{}", first.share->first, first.share->ranks)
                              : fmt::format("from:{}", first.band.begin);
  }
  for (const Damage& damage : tensors) {
    finding.tensors.emplace_back(damage.front()->tensor.name());
    double size = 0;
    for (const Judged* one : damage) {
      size += one->band.part_of_axis() * one->band.oddness();
      if (one->verdict != Verdict::cloned) finding.regions.push_back(region_of(*one));
    }
    finding.size = std::max(finding.size, size);
  }
  return finding;
}

}  // namespace

std::vector<Finding> findings_of(const std::vector<Judged>& bands) {
  std::map<std::pair<std::size_t, Fault>, Damage> by_tensor;
  for (const Judged& one : bands) {
    if (one.verdict != Verdict::design && one.verdict != Verdict::unknown)
      by_tensor[{one.tensor.index(), one.band.fault}].push_back(&one);
  }
  std::map<std::tuple<Fault, bool, Share, bool>, std::size_t> places;
  std::vector<std::vector<Damage>> causes;
  for (auto& [key, damage] : by_tensor) {
    std::ranges::stable_sort(damage, std::greater(),
                             [](const Judged* one) { return std::pair(one->verdict, one->band.part_of_axis()); });
    const Judged& one = *damage.front();
    const bool is_cloned = one.verdict == Verdict::cloned;
    const Share share =
        is_cloned ? Share() : one.share.value_or(Share{one.band.begin, one.band.size(), one.band.axis.length});
    const auto [place, is_new] =
        places.try_emplace({one.band.fault, is_cloned, share, one.band.factor < 1}, causes.size());
    if (is_new) causes.emplace_back();
    causes[place->second].push_back(damage);
  }
  std::vector<Finding> findings(causes.size());
  std::ranges::transform(causes, findings.begin(), finding_for);
  return findings;
}

std::optional<std::string> doubt_about(const std::vector<Judged>& bands) {
  const auto first = std::ranges::find(bands, Verdict::unknown, &Judged::verdict);
  if (first == bands.end()) return std::nullopt;
  return fmt::format(
      "in {}, {} {}. The matrices that would show whether that is meant were not selected. Check again "
      "with its whole module, and the same tensor of other layers.",
      first->tensor.name(), lines_text(*first), fault_text(first->band));
}

Finding finding_of(const Tensor& tensor, const std::vector<Burst>& bursts) {
  const Burst& first = bursts.front();
  Finding finding{.rule = rule_id::odd_slice,
                  .message = fmt::format("a burst of {} values from element {} on has a mean magnitude of {:.3g}, "
                                         "against {:.3g} on either side of it",
                                         first.end - first.begin, first.begin, first.magnitude, first.around),
                  .tensors = {std::string(tensor.name())},
                  .key = "burst"};
  if (bursts.size() > 1) finding.message += fmt::format("; it is the first of {}", bursts.size());
  for (const Burst& burst : bursts) {
    finding.regions.push_back({tensor.index(), unknown, burst.begin, burst.end});
    finding.size += static_cast<double>(burst.end - burst.begin) * burst.magnitude;
  }
  return finding;
}

}  // namespace lens::slices
