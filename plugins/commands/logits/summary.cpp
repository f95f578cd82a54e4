#include "summary.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <lens/sdk/error.hpp>

namespace lens::logits {
namespace {

struct Header {
  Totals totals;
  std::array<double, percentiles.size()> kl_percentiles;
  std::size_t worst_count;
  std::size_t listing_count;
};

template <class Item>
void put(std::string& bytes, const Item* items, std::size_t count) {
  static_assert(std::is_trivially_copyable_v<Item>);
  if (count > 0) bytes.append(reinterpret_cast<const char*>(items), count * sizeof(Item));
}

template <class Item>
std::vector<Item> take(std::string_view& bytes, std::size_t count) {
  if (count > bytes.size() / sizeof(Item)) throw Error(LENS_FAILED, "the summary of the logits is cut short");
  std::vector<Item> items(count);
  if (count > 0) std::memcpy(items.data(), bytes.data(), count * sizeof(Item));
  bytes.remove_prefix(count * sizeof(Item));
  return items;
}

std::optional<double> mean(double sum, std::uint64_t count) {
  return count > 0 ? std::optional(sum / static_cast<double>(count)) : std::nullopt;
}

// NaN in one file outranks a mask in the other, so that a position is not reported for both.
void add_flaws(Totals& totals, const Position& position) {
  const Prediction& reference = position.reference;
  const Prediction& other = position.other;
  if (reference.flaw == Flaw::non_finite) {
    totals.non_finite_in_reference.merge({1, position.index, reference.first_non_finite});
  }
  if (other.flaw == Flaw::non_finite) totals.non_finite_in_other.merge({1, position.index, other.first_non_finite});
  if (reference.flaw == Flaw::non_finite || other.flaw == Flaw::non_finite) return;
  Occurrences& masked = reference.flaw == other.flaw ? totals.masked_in_both
                        : other.flaw == Flaw::none   ? totals.masked_in_reference
                                                     : totals.masked_in_other;
  masked.merge({1, position.index});
}

}  // namespace

void Totals::add(const Position& position) {
  ++positions;
  if (!position.is_compared()) return add_flaws(*this, position);
  ++compared;
  top1_differs += !position.same_top1();
  top5_differs += !position.same_top5();
  top5_set_differs += !position.same_top5_set();
  abs_diff = std::max(abs_diff, position.divergence.abs_diff);
  floored_kl_sum += position.floored_kl;
  if (position.floored_kl > garbled_kl) garbled.merge({1, position.index});
  if (std::isinf(position.divergence.kl)) return infinite_kl.merge({1, position.index});
  finite_kl_sum += position.divergence.kl;
  finite_kl_max = std::max(finite_kl_max, position.divergence.kl);
}

void Totals::merge(const Totals& next) {
  positions += next.positions;
  compared += next.compared;
  top1_differs += next.top1_differs;
  top5_differs += next.top5_differs;
  top5_set_differs += next.top5_set_differs;
  abs_diff = std::max(abs_diff, next.abs_diff);
  finite_kl_sum += next.finite_kl_sum;
  finite_kl_max = std::max(finite_kl_max, next.finite_kl_max);
  floored_kl_sum += next.floored_kl_sum;
  garbled.merge(next.garbled);
  infinite_kl.merge(next.infinite_kl);
  non_finite_in_reference.merge(next.non_finite_in_reference);
  non_finite_in_other.merge(next.non_finite_in_other);
  masked_in_reference.merge(next.masked_in_reference);
  masked_in_other.merge(next.masked_in_other);
  masked_in_both.merge(next.masked_in_both);
}

Listing::Listing(const Position& position)
    : index(position.index),
      divergence(position.divergence),
      reference_top1(position.reference.choices[0].id),
      other_top1(position.other.choices[0].id),
      reference_flaw(position.reference.flaw),
      other_flaw(position.other.flaw),
      same_top5(position.same_top5()),
      same_top5_set(position.same_top5_set()) {}

std::optional<double> Summary::if_compared(double value) const {
  return totals.compared > 0 ? std::optional(value) : std::nullopt;
}

std::optional<double> Summary::share(std::uint64_t count) const {
  return mean(static_cast<double>(count), totals.compared);
}

std::optional<double> Summary::max_kl() const { return totals.infinite_kl.count > 0 ? HUGE_VAL : max_finite_kl(); }

std::optional<double> Summary::mean_kl() const { return totals.infinite_kl.count > 0 ? HUGE_VAL : mean_finite_kl(); }

std::optional<double> Summary::mean_floored_kl() const { return mean(totals.floored_kl_sum, totals.compared); }

std::optional<double> Summary::max_finite_kl() const {
  return totals.compared > totals.infinite_kl.count ? std::optional(totals.finite_kl_max) : std::nullopt;
}

std::optional<double> Summary::mean_finite_kl() const {
  return mean(totals.finite_kl_sum, totals.compared - totals.infinite_kl.count);
}

std::string Summary::to_bytes() const {
  const Header header{totals, kl_percentiles, worst.size(), listings.size()};
  std::string bytes;
  put(bytes, &header, 1);
  put(bytes, worst.data(), worst.size());
  put(bytes, listings.data(), listings.size());
  return bytes;
}

Summary Summary::from_bytes(std::string_view bytes) {
  const Header header = take<Header>(bytes, 1).front();
  return {header.totals, header.kl_percentiles, take<Position>(bytes, header.worst_count),
          take<Listing>(bytes, header.listing_count)};
}

}  // namespace lens::logits
