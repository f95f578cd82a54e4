#include "row_order.hpp"

#include <fmt/core.h>

#include <bit>
#include <lens/text.hpp>
#include <numeric>

#include "lib/pair_stats/float_format.hpp"

namespace lens::diff {
namespace {

using Lines = std::span<const std::uint64_t>;

// SplitMix64's finalizer. Sums of it make fingerprints that do not depend on how a tensor is cut into blocks.
std::uint64_t mixed(std::uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
  return bits ^ (bits >> 31);
}

double rounded_to(double value, const pair_stats::FloatFormat& format) {
  if (!std::isfinite(value) || value == 0) return value + 0.0;
  const int exponent = std::ilogb(std::max(std::abs(value), format.smallest_normal)) - format.mantissa_bits;
  return std::ldexp(std::nearbyint(std::ldexp(value, -exponent)), exponent) + 0.0;
}

// The stored bits, or for two dtypes the value as both can hold it.
std::uint64_t bits_at(const Block& block, std::size_t i, lens_dtype opposite) {
  if (block.dtype() == opposite) {
    const std::size_t size = traits(opposite).bytes;
    std::array<std::uint64_t, 2> words{};
    std::memcpy(words.data(), &block.raw<std::uint8_t>()[i * size], size);
    return words[0] + mixed(words[1]);
  }
  double value = block.doubles()[i];
  for (const lens_dtype dtype : {block.dtype(), opposite}) {
    if (const auto format = pair_stats::format_of(dtype)) value = rounded_to(value, *format);
  }
  return std::bit_cast<std::uint64_t>(value);
}

struct Stretch {
  std::uint64_t start;  // in the source
  std::uint64_t size;
};

// The stretches of `from` that make up `to`. Of equal lines, it takes the one that continues a stretch.
std::optional<std::vector<Stretch>> stretches_of(Lines from, Lines to) {
  std::vector<std::uint64_t> sorted(from.size());
  std::iota(sorted.begin(), sorted.end(), 0);
  const auto print_of = [&](std::uint64_t line) { return from[line]; };
  std::ranges::stable_sort(sorted, {}, print_of);
  std::vector<bool> is_used(from.size());
  std::vector<std::size_t> used_equals(from.size());  // at the first of each set of equal lines
  std::vector<Stretch> stretches;
  for (const std::uint64_t print : to) {
    std::uint64_t line = stretches.empty() ? 0 : stretches.back().start + stretches.back().size;
    if (stretches.empty() || line == from.size() || is_used[line] || from[line] != print) {
      const auto first =
          static_cast<std::size_t>(std::ranges::lower_bound(sorted, print, {}, print_of) - sorted.begin());
      if (first == sorted.size()) return std::nullopt;
      std::size_t& skipped = used_equals[first];
      while (first + skipped < sorted.size() && is_used[sorted[first + skipped]]) ++skipped;
      if (first + skipped == sorted.size() || from[sorted[first + skipped]] != print) return std::nullopt;
      line = sorted[first + skipped];
      stretches.push_back({line, 0});
    }
    is_used[line] = true;
    ++stretches.back().size;
  }
  return stretches;
}

// Whether the stretches take a piece of each part in turn.
bool fit_groups(const std::vector<Stretch>& stretches, std::size_t parts, LineOrder& order) {
  if (stretches.size() % parts != 0 || stretches.size() < 2 * parts) return false;
  const std::uint64_t groups = stretches.size() / parts;
  std::uint64_t start = 0;
  for (std::size_t part = 0; part < parts; ++part) {
    const std::uint64_t size = stretches[part].size;
    for (std::uint64_t group = 0; group < groups; ++group, start += size) {
      const Stretch& piece = stretches[group * parts + part];
      if (piece.start != start || piece.size != size) return false;
    }
    order.sizes.at(part) = size * groups;
  }
  order.groups = groups;
  order.part_count = parts;
  return true;
}

std::size_t likely_parts_of(std::string_view component) { return component == component::attention ? 3 : 2; }

}  // namespace

std::optional<LineOrder> order_of(Lines base, Lines other, std::size_t likely_parts) {
  const auto forward = stretches_of(base, other);
  if (!forward || forward->size() < 2) return std::nullopt;
  const std::vector<Stretch> backward = stretches_of(other, base).value();
  LineOrder order;
  for (std::size_t i = 0; i < base.size(); ++i) order.moved += base[i] != other[i] ? 1 : 0;
  for (const std::size_t parts : std::initializer_list<std::size_t>{likely_parts, 3, 2, 4, 5, 6}) {
    order.kind = fit_groups(*forward, parts, order)   ? LineOrder::Kind::by_rank
                 : fit_groups(backward, parts, order) ? LineOrder::Kind::by_part
                                                      : LineOrder::Kind::unknown;
    if (order.kind != LineOrder::Kind::unknown) return order;
  }
  if (forward->size() > LineOrder::max_parts) return order;
  order.kind = LineOrder::Kind::blocks;
  for (const Stretch& block : *forward) {
    order.starts.at(order.part_count) = block.start;
    order.sizes.at(order.part_count++) = block.size;
  }
  return order;
}

std::string describe(const LineOrder& order, std::string_view component) {
  const char* const lines = order.is_last_axis ? "columns" : "rows";
  const std::span sizes(order.sizes.data(), order.part_count);
  const bool is_gated = sizes.size() == 2 && sizes[0] == sizes[1] && component != component::attention;
  const bool is_qkv = sizes.size() == 3 && sizes[1] == sizes[2] && component != component::mlp;
  const std::string parts = fmt::format("fused {} of {} {}",
                                        is_qkv     ? "q, k, v"
                                        : is_gated ? "gate and up"
                                                   : "parts",
                                        bracketed(sizes), lines);
  switch (order.kind) {
    case LineOrder::Kind::by_rank:
      return fmt::format("{} are in rank order, for {} ranks or heads", parts, order.groups);
    case LineOrder::Kind::by_part:
      return fmt::format("{} lie one after another, where the base has them in rank order, for {} ranks or heads",
                         parts, order.groups);
    case LineOrder::Kind::unknown: return fmt::format("{} {} are in other places", with_commas(order.moved), lines);
    case LineOrder::Kind::blocks: break;
  }
  if (sizes.size() == 2 && sizes[0] == sizes[1])
    return fmt::format("the two halves of the {} changed places{}", lines, is_gated ? ", as fused gate and up do" : "");
  std::vector<std::string> blocks;
  for (std::size_t i = 0; i < sizes.size(); ++i)
    blocks.push_back(fmt::format("{}:{}", order.starts.at(i), order.starts.at(i) + sizes[i]));
  return fmt::format("the base's {} {}, in this order", lines, joined(blocks));
}

void OrderFinder::update(State& state, const Block& base, const Block& other) {
  const Tensor tensor = base.tensor();
  const std::uint64_t row_size = tensor.element_count() / tensor.shape().front();
  const std::uint64_t width = tensor.row_length();
  const bool has_rows = tensor.shape().front() <= max_lines, has_columns = tensor.rank() > 1 && width <= max_lines;
  if (state.rows[0].empty()) state.first_row = base.first_element() / row_size;
  for (const std::size_t side : {0, 1}) {
    const Block& block = side == 0 ? base : other;
    const lens_dtype opposite = (side == 0 ? other : base).dtype();
    std::vector<std::uint64_t>&rows = state.rows.at(side), &columns = state.columns.at(side);
    if (has_rows) rows.resize((block.first_element() + block.size() - 1) / row_size + 1 - state.first_row);
    if (has_columns) columns.resize(width);
    std::uint64_t row = block.first_element() / row_size, in_row = block.first_element() % row_size;
    std::uint64_t line = block.first_element() / width, column = block.first_element() % width;
    for (std::size_t i = 0; i < block.size(); ++i) {
      const std::uint64_t value = mixed(bits_at(block, i, opposite));
      if (has_rows) rows[row - state.first_row] += mixed(value + in_row);
      if (has_columns) columns[column] += mixed(value + line);
      if (++in_row == row_size) in_row = 0, ++row;
      if (++column == width) column = 0, ++line;
    }
  }
}

void OrderFinder::merge(State& state, const State& next) {
  const auto add = [](std::vector<std::uint64_t>& to, const std::vector<std::uint64_t>& more, std::uint64_t offset) {
    if (!more.empty()) to.resize(offset + more.size());
    for (std::size_t i = 0; i < more.size(); ++i) to[offset + i] += more[i];
  };
  for (const std::size_t side : {0, 1}) {
    add(state.rows.at(side), next.rows.at(side), next.first_row - state.first_row);
    add(state.columns.at(side), next.columns.at(side), 0);
  }
}

void OrderFinder::finish(const State& state, const Tensor& tensor, Metrics& metrics) {
  for (const auto* lines : {&state.rows, &state.columns}) {
    std::optional<LineOrder> order = order_of((*lines)[0], (*lines)[1], likely_parts_of(tensor.component()));
    if (!order) continue;
    order->is_last_axis = lines == &state.columns;
    return metrics.set_detail(pair_stats::detail::to_bytes(*order));
  }
}

}  // namespace lens::diff
