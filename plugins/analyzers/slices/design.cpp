#include "design.hpp"

#include "lost_ranks.hpp"
#include "partners.hpp"
#include "pruning.hpp"
#include "roles.hpp"
#include "unselected.hpp"

namespace lens::slices {
namespace {

bool is_judged(const Checkpoint& checkpoint, const Judged& one, double factor) {
  constexpr double decay = 1e4;
  const Band& band = one.band;
  const auto metric = [&](const char* name) { return checkpoint.metric(one.tensor, name); };
  // A table that a formula filled often has one sign.
  if (!is_free_weight(one.tensor) || (metric("min") >= 0.0 && !one.tensor.has_tag(tag::packed))) return false;
  if (band.fault != Fault::odd) return true;
  // Heads have scales of their own. So have inputs that are concatenated, and without peers nothing shows that.
  const bool may_have_parts = one.tensor.component() == component::attention || !one.has_peers;
  if (band.oddness() < (may_have_parts ? 2 * factor : factor)) return false;
  // A width that no ranks would share out counts features of the data, and each of those has a unit of its own.
  if (!one.has_peers && band.axis.length % 16 != 0 && band.axis.along != Along::experts && !is_token_table(one.tensor))
    return false;
  // Ordinary lines stand this far from those that have decayed.
  if (band.oddness() > decay && band.axis.along != Along::experts && metric("rms") < 1.0) return false;
  // Where one half stands out, so does the other. The odd one leaves the tensor unlike its peers.
  const bool is_enlarged = metric("rms") > 2 * metric("trend_rms").value_or(0);
  return band.part_of_axis() < 0.4 || (band.factor > 1) == is_enlarged;
}

// Storage loses whole pages, whatever lines they hold.
bool is_a_page(const Checkpoint& checkpoint, const Judged& one) {
  const Band& band = one.band;
  if (band.fault != Fault::dead || (band.axis.number != 0 && band.axis.along != Along::stacked_rows)) return false;
  if (!is_seen_as_stored(one.tensor)) return false;
  const std::uint64_t line = one.tensor.element_count() / band.axis.length;
  const std::uint64_t bytes = band.size() * line * traits(one.tensor.dtype()).bytes;
  const std::optional<Place> place = checkpoint.locate(one.tensor, band.begin * line);
  return place && place->offset_bytes % storage_page_bytes == 0 && bytes % storage_page_bytes == 0;
}

// Tokens are reserved, added and copied in bands of any size, most often at the end.
bool is_lost_from_tokens(const Checkpoint& checkpoint, const Judged& one) {
  constexpr std::uint64_t smallest_vocabulary = 1000;
  const Band& band = one.band;
  if (band.distance == 1) return false;
  if (band.is_last()) {
    // An embedding that is tied has no head to show that it is padded.
    const double most_padding = one.tensor.bucket() == bucket::embedding ? 0.25 : 0.12;
    return one.share && band.part_of_axis() > most_padding && band.axis.length >= smallest_vocabulary;
  }
  if (one.share && one.share->ranks <= 16) return true;
  return is_pages_apart(one) ? 50 * (band.axis.length - band.end) > band.axis.length
                             : band.size() > 1 && is_a_page(checkpoint, one);
}

Verdict verdict_on_experts(const Judged& one, const Roles& roles) {
  const Band& band = one.band;
  const bool is_everywhere = roles.is_in_every_layer(one);
  if (band.distance == 1 && band.size() + 1 == band.axis.length)
    return is_everywhere || !one.has_peers ? Verdict::cloned : Verdict::damage;
  if (!is_everywhere) return roles.is_usual(one) ? Verdict::design : Verdict::damage;
  // Every layer gives the same experts to a rank. Padding adds fewer, at the end.
  const bool is_padding = band.is_last() && 4 * band.size() <= band.axis.length;
  return one.share && !is_padding ? Verdict::damage : Verdict::design;
}

bool is_damage(const Checkpoint& checkpoint, const Judged& one, const Roles& roles) {
  const Band& band = one.band;
  if (one.is_paired || roles.is_in_every_layer(one)) return false;
  // Pruning that goes its own way in each layer keeps to shares only where they are heads.
  const bool is_a_rank =
      band.fault != Fault::odd && one.share && one.share->ranks <= 16 && one.tensor.component() != component::attention;
  if (!is_a_rank && roles.is_usual(one)) return false;
  if (is_along_tokens(one)) return is_lost_from_tokens(checkpoint, one);
  if (is_a_page(checkpoint, one)) return true;
  if (band.is_short()) return false;
  // Unused channels decay or die, and a stretch of one value is `constant-run`.
  const bool has_dead_filters =
      band.fault == Fault::dead && one.tensor.rank() > 2 && one.tensor.component() != component::expert;
  if (band.factor < 1 || has_dead_filters || band.distance == 1) return one.share.has_value();
  // A matrix that has no like may be padded, or made of parts. Its inputs may just have been doubled.
  const bool is_doubled = band.axis.along == Along::columns && one.share == Share{1, 1, 2};
  const bool is_padded = band.is_last() && one.share && one.share->ranks > 16;
  if (!one.has_peers && (is_doubled || is_padded)) return false;
  return one.share || one.has_peers || (band.fault == Fault::dead && band.begin > 0 && !band.is_last());
}

}  // namespace

bool is_pages_apart(const Judged& one) {
  const Band& band = one.band;
  const std::uint64_t line_bytes = one.tensor.element_count() / band.axis.length * traits(one.tensor.dtype()).bytes;
  return band.axis.along == Along::rows && band.distance > 1 && band.distance * line_bytes % storage_page_bytes == 0;
}

std::vector<Judged> judge_bands(const Checkpoint& checkpoint, const BandsByTensor& bands, double factor) {
  std::vector<Judged> all;
  for (const auto& [index, own] : bands) {
    for (const Band& band : own) all.push_back({checkpoint.tensors()[index], band, share_of(band)});
  }
  const Partners partners(all);
  for (Judged& one : all) one.is_paired = partners.has_one_for(one, bands.at(one.tensor.index()));
  const Roles roles(checkpoint, all);
  const Pruning pruning(checkpoint, bands);
  for (Judged& one : all) one.has_peers = roles.size_of(one) > 1;
  std::erase_if(all, [&](const Judged& one) { return !is_judged(checkpoint, one, factor); });
  const Unselected unselected(checkpoint);
  for (Judged& one : all) {
    // With one layer, only its keys and values can show that heads are repeated.
    const bool may_be_heads = one.band.fault == Fault::repeated && one.tensor.component() == component::attention;
    one.is_paired |= may_be_heads && !one.has_peers && partners.has_twin(one);
    if (one.tensor.has_tag(tag::packed)) {
      const bool is_padding = one.band.is_last() && !one.share && roles.is_in_every_layer(one);
      one.verdict = is_padding ? Verdict::design : Verdict::damage;
    } else if (one.band.axis.along == Along::experts) {
      one.verdict = verdict_on_experts(one, roles);
    } else if (is_damage(checkpoint, one, roles) && !pruning.explains(one, roles.size_of(one))) {
      one.verdict = Verdict::damage;
    }
    if (one.verdict == Verdict::damage && !one.tensor.has_tag(tag::packed) && unselected.could_explain(one))
      one.verdict = Verdict::unknown;
  }
  const LostRanks lost(checkpoint, all);
  for (Judged& one : all) {
    if (one.verdict == Verdict::unknown) continue;
    if (lost.includes(one, one.tensor.layer())) one.verdict = Verdict::damage;
    if (lost.includes(one, std::nullopt)) one.verdict = Verdict::everywhere;
  }
  return all;
}

}  // namespace lens::slices
