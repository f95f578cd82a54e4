#include "hints.hpp"

#include <algorithm>

#include "elements.hpp"

namespace lens::elementwise {
namespace {

constexpr std::uint64_t max_samples = 2048;
constexpr std::uint64_t smallest_head = 4;  // a head of two is the same in both orders

using Line = Samples::Line;

bool ends_in_square(const Tensor& tensor) {
  return tensor.rank() >= 2 && tensor.row_length() > 1 && tensor.shape()[tensor.rank() - 2] == tensor.row_length();
}

void sample(Line& line, const Block& base, const Block& other, std::uint64_t length, std::uint64_t stride_elements) {
  const std::uint64_t begin = base.first_element();
  const std::uint64_t end = std::min(begin + base.size(), std::min(length, max_samples) * stride_elements);
  for (std::uint64_t i = (begin + stride_elements - 1) / stride_elements * stride_elements; i < end;
       i += stride_elements) {
    line.base.push_back(static_cast<double>(value_at(base, i - begin).real));
    line.other.push_back(static_cast<double>(value_at(other, i - begin).real));
  }
}

void extend(Line& line, const Line& next) {
  line.base.insert(line.base.end(), next.base.begin(), next.base.end());
  line.other.insert(line.other.end(), next.other.begin(), next.other.end());
}

// How far apart two values may be that are one value, allowing for a cast.
class CastTolerance {
 public:
  CastTolerance(const Tensor& tensor, const Request& request) : absolute_(request.atol), relative_(request.rtol) {
    if (tensor.dtype() == tensor.other().dtype()) return;
    for (const lens_dtype dtype : {tensor.dtype(), tensor.other().dtype()}) {
      absolute_ += rounding_error(dtype).absolute;
      relative_ += rounding_error(dtype).relative;
    }
  }

  [[nodiscard]] bool allows(double a, double b) const {
    return a == b || std::abs(a - b) <= absolute_ + relative_ * std::max(std::abs(a), std::abs(b));
  }

  [[nodiscard]] bool allows(const std::vector<double>& a, const std::vector<double>& b) const {
    return std::ranges::equal(a, b, [this](double x, double y) { return allows(x, y); });
  }

  [[nodiscard]] bool allows_norms(const Sums& sums) const {
    constexpr double summation_error = 1e-10;
    const Wide base = std::sqrt(sums.base_squares), other = std::sqrt(sums.other_squares);
    return std::abs(base - other) <=
           absolute_ * std::sqrt(Wide(sums.count)) + (relative_ + summation_error) * std::max(base, other);
  }

 private:
  double absolute_;
  double relative_;
};

// The largest distance that the reordering leaves, or nothing if it does not fit.
std::optional<double> misfit(const Line& line, const Rotary& order, const CastTolerance& tolerance) {
  const std::vector<double>& interleaved = order.to_halves ? line.base : line.other;
  const std::vector<double>& halves = order.to_halves ? line.other : line.base;
  double largest = 0;
  for (std::size_t i = 0; i < interleaved.size(); ++i) {
    const std::size_t within = i % order.head_size;
    const std::size_t moved = i - within + within / 2 + within % 2 * (order.head_size / 2);
    if (moved >= halves.size()) continue;
    if (!tolerance.allows(interleaved[i], halves[moved])) return std::nullopt;
    largest = std::fmax(largest, std::abs(interleaved[i] - halves[moved]));
  }
  return largest;
}

struct Candidate {
  Rotary order;
  double misfit;
};

void add_candidates(std::vector<Candidate>& candidates, const Line& line, std::uint64_t length, bool is_last_axis,
                    const CastTolerance& tolerance) {
  // A line of one value, such as a row of padding, fits every order. Such guesses go last.
  const bool says_nothing = std::ranges::adjacent_find(line.base, std::not_equal_to()) == line.base.end();
  for (std::uint64_t size = smallest_head; size <= std::min(length, max_samples); size += 2) {
    if (length % size != 0) continue;
    for (const bool to_halves : {true, false}) {
      if (size == smallest_head && !to_halves) continue;  // its own inverse
      const Rotary order{size, is_last_axis, to_halves};
      if (const auto distance = misfit(line, order, tolerance))
        candidates.push_back({order, says_nothing ? HUGE_VAL : *distance});
    }
  }
}

}  // namespace

void Samples::add(const Block& base, const Block& other) {
  const Tensor tensor = base.tensor();
  if (tensor.rank() == 0) return;
  sample(first_axis_, base, other, tensor.shape()[0], tensor.element_count() / tensor.shape()[0]);
  if (tensor.rank() >= 2) sample(row_, base, other, tensor.row_length(), 1);
  if (ends_in_square(tensor)) sample(column_, base, other, tensor.row_length(), tensor.row_length());
}

void Samples::append(const Samples& next) {
  extend(first_axis_, next.first_axis_);
  extend(column_, next.column_);
  extend(row_, next.row_);
}

Hints Samples::hints(const Tensor& tensor, const Request& request, const Sums& sums) const {
  Hints hints;
  const CastTolerance tolerance(tensor, request);
  if (tensor.rank() == 0 || !tolerance.allows_norms(sums)) return hints;
  hints.looks_transposed = ends_in_square(tensor) && tolerance.allows(row_.base, column_.other) &&
                           tolerance.allows(column_.base, row_.other);

  // Reordering one axis leaves the first line along any other where it was.
  std::vector<Candidate> candidates;
  if (tolerance.allows(row_.base, row_.other))
    add_candidates(candidates, first_axis_, tensor.shape()[0], false, tolerance);
  if (tensor.rank() >= 2 && tolerance.allows(first_axis_.base, first_axis_.other)) {
    add_candidates(candidates, row_, tensor.row_length(), true, tolerance);
  }
  std::ranges::stable_sort(candidates, {}, &Candidate::misfit);
  hints.rotary_count = std::min(candidates.size(), hints.rotary_slots.size());
  for (std::size_t i = 0; i < hints.rotary_count; ++i) hints.rotary_slots.at(i) = candidates[i].order;
  return hints;
}

}  // namespace lens::elementwise
