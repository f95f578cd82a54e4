// Finds that a tensor has another one's rows or columns in another order, by a fingerprint of each.
#pragma once

#include <lens/sdk/analyzer.hpp>
#include <optional>
#include <span>

#include "lib/pair_stats/pair_stats.hpp"

namespace lens::diff {

struct LineOrder {
  enum class Kind {
    unknown,
    by_rank,  // parts that lay one after another are cut into `groups`, and each group's pieces lie together
    by_part,  // the reverse
    blocks,   // a few blocks changed places
  };
  static constexpr std::size_t max_parts = 6;

  bool is_last_axis = false;  // or the first
  Kind kind = Kind::unknown;
  std::uint64_t moved = 0;  // lines
  std::uint64_t groups = 0;
  std::size_t part_count = 0;
  std::array<std::uint64_t, max_parts> sizes = {};   // of the parts or blocks
  std::array<std::uint64_t, max_parts> starts = {};  // of the blocks in the base
};

// Nothing unless both have the same lines, in different orders. Equal parts fit several counts: `likely_parts` goes
// first.
std::optional<LineOrder> order_of(std::span<const std::uint64_t> base, std::span<const std::uint64_t> other,
                                  std::size_t likely_parts);

// `component` is the tensor's, and names the parts.
std::string describe(const LineOrder& order, std::string_view component);

// The two-input analyzer. Its detail is the bytes of a `LineOrder`, or empty.
class OrderFinder {
 public:
  static constexpr const char* id = "row-order";
  static constexpr std::uint64_t max_lines = 1 << 20;

  struct State {
    std::uint64_t first_row = 0;
    std::array<std::vector<std::uint64_t>, 2> rows, columns;
  };

  static AnalyzerSpec spec() { return {id, "Finds rows or columns in another order"}; }
  static void update(State& state, const Block& base, const Block& other);
  static void merge(State& state, const State& next);
  static void finish(const State& state, const Tensor& tensor, Metrics& metrics);
};

}  // namespace lens::diff
