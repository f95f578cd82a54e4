#include "pairing.hpp"

#include <fmt/core.h>

#include <lens/vocabulary/tags.hpp>
#include <set>

#include "lib/alignment/alignment.hpp"
#include "lib/saves/progress.hpp"

namespace lens::drift {
namespace {

// A head, or an averaged copy that starts late, may come or go on purpose.
constexpr double most_dropped = 0.25;
constexpr double most_gained = 0.6;

bool is_loss(const Member& tensor) {
  return tensor.is_floating() && tensor.element_count() == 1 && is_loss_key(tensor.name());
}

bool is_trained(const Member& tensor) {
  return tensor.is_floating() && tensor.element_count() > 0 && !tensor.is_side() && !is_loss(tensor) &&
         bucket::holds_parameters(tensor.bucket());
}

std::vector<alignment::Item> model_items(const Input& input) {
  std::vector<alignment::Item> items = alignment::items_of(input);
  std::erase_if(items, [&](const alignment::Item& item) { return input.member(item.index).is_side(); });
  return items;
}

std::uint64_t untied(const Member& tensor) { return tensor.is_alias() ? tensor.alias_of() : tensor.index(); }

void count(const Member& tensor, bool is_own, Pairing::Side& side) {
  const double values = tensor.is_alias() ? 0 : static_cast<double>(tensor.element_count());
  side.value_count += values;
  if (!is_own) return;
  side.own_value_count += values;
  side.own_names.emplace_back(tensor.name());
}

Finding lost(const Pairing::Side& side, std::string_view neighbour) {
  return {.rule = "weights-lost",
          .message =
              fmt::format("lacks {:.3g}% of the weights that the checkpoint {} has", side.own_share() * 100, neighbour),
          .tensors = side.own_names,
          .key = std::string(neighbour),
          .size = side.own_value_count};
}

Finding changed(std::string_view how, const std::vector<std::string>& names) {
  return {.rule = "weights-changed",
          .message = fmt::format("{} since the checkpoint before", how),
          .tensors = names,
          .key = std::string(how)};
}

}  // namespace

Pairing pair_weights(const Input& base, const Input& other) {
  Pairing pairing;
  std::set<std::pair<std::uint64_t, std::uint64_t>> paired;
  for (const alignment::Match& match : alignment::match(model_items(base), model_items(other))) {
    const Member tensor = match.other != unknown ? other.member(match.other) : base.member(match.base);
    const bool fits = match.has_both() && std::ranges::equal(base.member(match.base).shape(), tensor.shape());
    if (fits && !pairing.loss && is_loss(tensor)) pairing.loss = Pair{match.other_name, match.base, match.other};
    // A weight that was saved empty is as good as absent.
    const bool in_base = match.base != unknown && is_trained(base.member(match.base));
    const bool in_other = match.other != unknown && is_trained(tensor);
    if (in_base) count(base.member(match.base), !in_other && !fits, pairing.base);
    if (in_other) count(tensor, !in_base && !fits, pairing.other);
    if (in_base && in_other && !fits) pairing.reshaped.push_back(match.other_name);
    if (in_other && fits && paired.emplace(untied(base.member(match.base)), untied(tensor)).second) {
      pairing.pairs.push_back({match.other_name, match.base, match.other});
    }
  }
  pairing.is_filtered = std::ranges::any_of(
      other.weights(), [](const Member& weight) { return is_trained(weight) && !weight.is_selected(); });
  return pairing;
}

std::vector<Finding> findings_of(const Pairing& pairing, const Input& base, bool is_base_first) {
  if (pairing.base.own_share() > most_dropped) return {lost(pairing.base, "before")};
  if (is_base_first && pairing.other.own_share() > most_gained) {
    Finding finding = lost(pairing.other, "after");
    finding.file = base.name();
    return {finding};
  }
  std::vector<Finding> findings;
  if (!pairing.base.own_names.empty()) findings.push_back(changed("removed", pairing.base.own_names));
  if (!pairing.reshaped.empty()) findings.push_back(changed("reshaped", pairing.reshaped));
  return findings;
}

}  // namespace lens::drift
