// Finds the bands of neighbouring lines that stand out from the others by more than chance.
#pragma once

#include <compare>
#include <tuple>

#include "lines.hpp"

namespace lens::slices {

enum class Fault : std::uint32_t { dead, repeated, odd };

enum class Along : std::uint32_t {
  rows,
  columns,
  experts,
  stack,         // the first axis of a stack that holds no experts
  stacked_rows,  // the rows of all its matrices, one after another
};

struct Axis {
  Along along = Along::rows;
  std::uint32_t number = 0;  // among the tensor's axes
  std::uint64_t length = 0;

  auto operator<=>(const Axis&) const = default;
};

// Fewer lines than this are single channels, which die in healthy models. One expert is a band.
inline constexpr std::uint64_t fewest_lines = 4;

struct Band {
  // What equal bands of different tensors have in common.
  using Place = std::tuple<Fault, Axis, std::uint64_t, std::uint64_t, std::uint64_t>;

  Fault fault;
  Axis axis;
  std::uint64_t begin;
  std::uint64_t end;
  std::uint64_t distance = 0;  // back to the lines that it repeats
  double factor = 1;           // of its scale to that of the other lines

  [[nodiscard]] std::uint64_t size() const { return end - begin; }
  [[nodiscard]] Place place() const { return {fault, axis, begin, end, distance}; }
  [[nodiscard]] bool is_short() const { return size() < fewest_lines && axis.along != Along::experts; }
  [[nodiscard]] bool is_last() const { return end == axis.length; }
  [[nodiscard]] double part_of_axis() const { return static_cast<double>(size()) / static_cast<double>(axis.length); }
  // The factor, in either direction.
  [[nodiscard]] double oddness() const { return std::max(factor, 1 / factor); }
};

// What some of `ranks` equal shards hold.
struct Share {
  std::uint64_t first;
  std::uint64_t count;
  std::uint64_t ranks;

  auto operator<=>(const Share&) const = default;
};

std::optional<Share> share_of(const Band& band);

// A band at less than this factor is not noted.
inline constexpr double least_oddness = 3;

// Each appends the bands that it finds, unless they are so many as to be a pattern.
// These two return how many lines are zero, and how many lie in bands that repeat.
std::uint64_t find_dead(const Lines& lines, const Axis& axis, std::vector<Band>& bands);
std::uint64_t find_repeated(const Lines& lines, const Axis& axis, std::vector<Band>& bands);
void find_odd(const Lines& lines, const Axis& axis, std::vector<Band>& bands);

}  // namespace lens::slices
