#include "histogram.hpp"

#include <cmath>

namespace lens::stats {

double value_at_rank(const Bins& bins, std::uint64_t rank) {
  for (const Bin& bin : bins) {
    if (rank < bin.count) return bin.value;
    rank -= bin.count;
  }
  return bins.back().value;
}

double quantile(const Bins& bins, double share) {
  std::uint64_t count = 0;
  for (const Bin& bin : bins) count += bin.count;
  const double position = share * static_cast<double>(count - 1);
  const auto rank = static_cast<std::uint64_t>(position);
  return std::lerp(value_at_rank(bins, rank), value_at_rank(bins, rank + 1), position - std::floor(position));
}

void Histogram::Page::add(std::size_t side, std::size_t bin, std::uint64_t count) {
  const std::uint64_t sum = at(side, bin) + count;
  low[side][bin] = static_cast<std::uint32_t>(sum);
  totals[side] += count;
  if (totals[side] <= UINT32_MAX) return;
  high.resize(1);
  high.front()[side][bin] = static_cast<std::uint32_t>(sum >> 32);
}

std::uint32_t Histogram::key_of(double magnitude) const {
  if (keys_ == Keys::whole) return static_cast<std::uint32_t>(magnitude);
  if (keys_ == Keys::f16) {
    if (magnitude < 0x1p-14) return static_cast<std::uint32_t>(magnitude * 0x1p24);
    return (std::bit_cast<std::uint32_t>(static_cast<float>(magnitude)) >> 13) - (112U << 10);
  }
  const auto top_bits = [](double value) {
    constexpr std::uint64_t half = std::uint64_t{1} << (dropped_bits - 1);
    return static_cast<std::uint32_t>((std::bit_cast<std::uint64_t>(value) + half) >> dropped_bits);
  };
  const bool is_normal = magnitude >= std::numeric_limits<double>::min();
  return is_normal ? top_bits(magnitude) + subnormal_room : top_bits(magnitude * subnormal_scale);
}

Histogram::Page& Histogram::page(std::uint32_t number) {
  if (number - first_page_ >= places_.size() || places_[number - first_page_] == 0) [[unlikely]]
    add_page(number);
  return pages_[places_[number - first_page_] - 1];
}

void Histogram::add_page(std::uint32_t number) {
  constexpr std::size_t usual_pages = 32;
  if (places_.empty()) {
    places_.reserve(usual_pages);
    first_page_ = number;
  }
  if (number < first_page_) places_.insert(places_.begin(), std::exchange(first_page_, number) - number, 0);
  if (number >= end_page()) places_.resize(number + 1 - first_page_);
  pages_.emplace_back();
  places_[number - first_page_] = static_cast<std::uint16_t>(pages_.size());
}

void Histogram::add(double value, std::uint64_t count) {
  if (value == 0) {
    zeros_ += count;
    return;
  }
  const std::uint32_t key = key_of(std::abs(value));
  page(key / page_bins).add(std::signbit(value) ? 1 : 0, key % page_bins, count);
}

void Histogram::add(const Histogram& more) {
  zeros_ += more.zeros_;
  for (std::uint32_t number = more.first_page(); number < more.end_page(); ++number) {
    const Page* other = more.find_page(number);
    if (other == nullptr) continue;
    if (keys_ == more.keys_) {
      if (Page& own = page(number); own.total() + other->total() <= UINT32_MAX) {
        add_counts(other->low.data(), own.low.data());
        own.totals = {own.totals[0] + other->totals[0], own.totals[1] + other->totals[1]};
        continue;
      }
    }
    for (std::uint32_t i = 0; i < page_bins; ++i) {
      const double magnitude = more.magnitude_of(number * page_bins + i);
      if (other->at(0, i) != 0) add(magnitude, other->at(0, i));
      if (other->at(1, i) != 0) add(-magnitude, other->at(1, i));
    }
  }
}

std::optional<double> Histogram::outermost(std::size_t side, bool is_largest) const {
  for (std::uint32_t i = 0; i < places_.size(); ++i) {
    const std::uint32_t number = is_largest ? end_page() - 1 - i : first_page() + i;
    const Page* used = find_page(number);
    if (used == nullptr || used->totals[side] == 0) continue;
    std::uint32_t bin = is_largest ? page_bins - 1 : 0;
    for (const std::uint32_t step = is_largest ? -1U : 1U; used->at(side, bin) == 0;) bin += step;
    const double magnitude = magnitude_of(number * page_bins + bin);
    return side == 0 ? magnitude : -magnitude;
  }
  return std::nullopt;
}

std::pair<double, double> Histogram::range() const {
  const auto end_towards = [this](std::size_t side) {
    if (const std::optional<double> value = outermost(side, true)) return *value;
    return zeros_ > 0 ? 0 : outermost(1 - side, false).value();
  };
  return {end_towards(1), end_towards(0)};
}

Bins Histogram::bins() const {
  Bins all;
  const auto append = [&](std::size_t side, double sign) {
    for (std::uint32_t number = first_page(); number < end_page(); ++number) {
      const Page* used = find_page(number);
      for (std::uint32_t i = 0; used != nullptr && used->totals[side] != 0 && i < page_bins; ++i) {
        if (used->at(side, i) != 0) all.push_back({sign * magnitude_of(number * page_bins + i), used->at(side, i)});
      }
    }
  };
  append(1, -1);
  std::ranges::reverse(all);
  if (zeros_ > 0) all.push_back({0, zeros_});
  append(0, 1);
  return all;
}

}  // namespace lens::stats
