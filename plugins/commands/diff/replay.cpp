#include "replay.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "lib/pair_stats/float_format.hpp"

namespace lens::diff {
namespace {

enum class Task : std::uint32_t { norms, factor, check };

// The start of an argument. Its arrays follow in the order of `Question`.
struct Head {
  std::uint64_t rows, columns, rank, experts, new_row_count;
  Task task;
  Channels channels;
  float precision;
  float typical_update;
  std::uint64_t rounds_twice;

  [[nodiscard]] std::uint64_t channel_count() const {
    return channels == Channels::rows ? rows : channels == Channels::columns ? columns : 1;
  }
};

struct Question {
  explicit Question(std::string_view argument) {
    head = pair_stats::detail::from_bytes<Head>(argument.substr(0, sizeof head));
    const char* at = argument.data() + sizeof head;
    const auto take = [&]<class T>(const T*& array, std::uint64_t count) {
      array = reinterpret_cast<const T*>(std::exchange(at, at + count * sizeof(T)));
    };
    take(new_rows, head.new_row_count);
    take(new_values, head.new_row_count * head.columns);
    take(left, head.rows * head.rank);
    take(right, head.experts * head.rank * head.columns);
    take(row_bounds, head.rows);
    take(column_bounds, head.experts * head.columns);
    take(gains, 0);
  }

  Head head{};
  const std::uint64_t* new_rows{};
  const float *new_values{}, *left{}, *right{}, *row_bounds{}, *column_bounds{}, *gains{};
};

template <class T>
void append(std::string& bytes, const std::vector<T>& array) {
  bytes.append(reinterpret_cast<const char*>(array.data()), array.size() * sizeof(T));
}

std::string question_of(Task task, const Update& update, const Replay& replay) {
  const std::uint64_t rank = update.rank;
  std::vector<float> left(update.left.size());
  std::vector<float> right(update.right.size());
  // The product of a row's and a column's 4-norm bounds the 2-norm of their terms, by which rounding errors add up.
  std::vector<float> row_bounds(update.rows);
  std::vector<float> column_bounds(update.experts * update.columns);
  const auto fill = [rank](std::vector<float>& bounds, auto value_at) {
    for (std::uint64_t i = 0; i < bounds.size(); ++i) {
      double sum = 0;
      for (std::uint64_t k = 0; k < rank; ++k) {
        const double value = value_at(i, k);
        sum += value * value * value * value;
      }
      bounds[i] = static_cast<float>(std::sqrt(std::sqrt(sum)));
    }
    return std::reduce(bounds.begin(), bounds.end(), 0.0) / static_cast<double>(bounds.size());
  };
  const double typical_row = fill(row_bounds, [&](std::uint64_t i, std::uint64_t k) {
    const float value = replay.is_transposed ? update.right[k * update.columns + i] : update.left[i * rank + k];
    return left[i * rank + k] = static_cast<float>(value * replay.factor);
  });
  const double typical_column = fill(column_bounds, [&](std::uint64_t j, std::uint64_t k) {
    const std::uint64_t at = (j / update.columns * rank + k) * update.columns + j % update.columns;
    return right[at] = replay.is_transposed ? update.left[j * rank + k] : update.right[at];
  });

  std::string bytes = pair_stats::detail::to_bytes(
      Head{update.rows, update.columns, rank, update.experts, update.new_rows.size(), task,
           replay.keeps_magnitudes ? update.channels : Channels::none, static_cast<float>(replay.precision),
           static_cast<float>(typical_row * typical_column), replay.rounds_twice ? 1U : 0U});
  append(bytes, update.new_rows);
  for (const auto* array :
       std::array<const std::vector<float>*, 5>{&update.new_values, &left, &right, &row_bounds, &column_bounds})
    append(bytes, *array);
  return bytes;
}

// A correct merge rounds the sum, and perhaps the update before it. It may have been computed in the base's dtype.
Allowance allowance_of(const Head& head, lens_dtype base_dtype, lens_dtype merged_dtype) {
  constexpr float single = 0x1p-24F;
  const pair_stats::RoundingError of_base = pair_stats::rounding_error(base_dtype);
  const pair_stats::RoundingError of_merged = pair_stats::rounding_error(merged_dtype);
  const float base_step = std::max(static_cast<float>(of_base.relative), single);
  const float step = std::max(static_cast<float>(of_merged.relative), single);
  const float coarse_step = std::max(base_step, step);
  const bool is_dora = head.channels != Channels::none;
  // F32 sums up a norm over as many rows as a vocabulary has.
  constexpr float error_of_norms = 2e-5F;
  return {.step = step,
          .coarse_step = coarse_step,
          .fine_bits = static_cast<std::uint32_t>(base_step / single) - 1,
          .earlier_step = (base_step < step ? step : 0) + (head.rounds_twice != 0 ? coarse_step : 0),
          .of_update = 2 * head.precision,
          .of_factors = 4 * head.precision + single * static_cast<float>(head.rank),
          .of_result = 3 * single + (is_dora ? 3 * head.precision + error_of_norms : 0),
          .absolute = static_cast<float>(3 * (of_base.absolute + of_merged.absolute)) + FLT_MIN};
}

// A part of one row, and its place.
struct PlacedPiece : RowPiece {
  std::uint64_t row;
  std::uint64_t column;
};

void add_norms(std::vector<double>& sums, const PlacedPiece& piece, Channels channels) {
  const auto square_at = [&](std::size_t i) {
    const double value = piece.base[i] + piece.update[i];
    return value * value;
  };
  if (channels == Channels::columns) {
    for (std::size_t i = 0; i < piece.count; ++i) sums[piece.column + i] += square_at(i);
    return;
  }
  std::array<double, 8> lanes{};
  std::size_t i = 0;
  for (; i + lanes.size() <= piece.count; i += lanes.size()) {
    for (std::size_t lane = 0; lane < lanes.size(); ++lane) lanes[lane] += square_at(i + lane);
  }
  for (; i < piece.count; ++i) lanes[0] += square_at(i);
  sums[piece.row] += std::reduce(lanes.begin(), lanes.end());
}

// Weighted products of the base (w), the update (d) and the stored change (c).
enum Moment : std::size_t { ww, wd, dd, cw, cd, moment_count };

// Rounding hides a small update in large values, so those count for less.
void add_moments(std::vector<double>& sums, const PlacedPiece& piece, const Head& head) {
  const double floor = 64.0 * head.typical_update * head.typical_update + DBL_MIN;
  for (std::size_t i = 0; i < piece.count; ++i) {
    const double w = piece.base[i], d = piece.update[i], c = piece.merged[i] - w;
    if (!std::isfinite(c)) continue;
    const std::uint64_t channel = head.channels == Channels::rows      ? piece.row
                                  : head.channels == Channels::columns ? piece.column + i
                                                                       : 0;
    double* const of = &sums[channel * moment_count];
    const double weight = 1 / (w * w + floor);
    of[ww] += weight * w * w;
    of[wd] += weight * w * d;
    of[dd] += weight * d * d;
    of[cw] += weight * c * w;
    of[cd] += weight * c * d;
  }
}

// Least squares. With DoRA, each channel is g * (w + factor * d), for its own g.
double factor_of(const std::vector<double>& sums, Channels channels) {
  double along_update = 0, along_base = 0;
  for (std::size_t i = 0; i < sums.size(); i += moment_count) {
    const double* const of = &sums[i];
    if (channels == Channels::none) return of[cd] / of[dd];
    along_update += of[cd] * of[ww] - of[cw] * of[wd];
    along_base += (of[cw] + of[ww]) * of[dd] - (of[cd] + of[wd]) * of[wd];
  }
  return along_update / along_base;
}

pair_stats::Wide size_of(const pair_stats::Mismatch& mismatch) {
  if (mismatch.index == unknown) return 0;
  const pair_stats::Wide size = std::abs(mismatch.other.real - mismatch.base.real);
  return std::isnan(size) ? INFINITY : size;
}

void add_check(Replayed& total, const PlacedPiece& piece, const Head& head, const Allowance& allowance,
               float* scratch) {
  float* const misses = scratch + piece.count;
  const PieceSums sums = check_piece(piece, allowance, scratch, misses);
  pair_stats::Result& result = total.result;
  result.sums += {.count = static_cast<std::uint64_t>(sums.count),
                  .base_squares = sums.expected_squares,
                  .other_squares = sums.merged_squares,
                  .product = sums.product,
                  .difference_squares = sums.difference_squares};
  result.max_abs_diff = std::max<pair_stats::Wide>(result.max_abs_diff, sums.largest_difference);
  result.element_count += piece.count;
  result.mismatch_count += static_cast<std::uint64_t>(sums.mismatch_count);
  total.change_squares += sums.change_squares;
  total.kept_change += sums.kept_change;
  const auto first_from = [&](float least) {
    const auto i = std::find_if(misses, misses + piece.count, [least](float miss) { return miss >= least; }) - misses;
    return pair_stats::Mismatch{piece.row * head.columns + piece.column + static_cast<std::uint64_t>(i),
                                {scratch[i], 0, LENS_F32},
                                {piece.merged[i], 0, LENS_F32}};
  };
  if (sums.mismatch_count == 0) return;
  if (result.first.index == unknown) result.first = first_from(FLT_TRUE_MIN);
  if (sums.largest_miss > size_of(result.worst)) result.worst = first_from(sums.largest_miss);
}

}  // namespace

std::string Replayer::ask_norms(const Update& update, const Replay& replay) {
  return question_of(Task::norms, update, replay);
}

std::string Replayer::ask_factor(const Update& update, const Replay& replay) {
  return question_of(Task::factor, update, replay);
}

std::string Replayer::ask_check(const Update& update, const Replay& replay, std::string_view norms) {
  std::vector<float> gains(norms.size() / sizeof(float));
  for (std::size_t i = 0; i < gains.size(); ++i)
    gains[i] =
        update.magnitudes.at(i) / pair_stats::detail::from_bytes<float>(norms.substr(i * sizeof(float), sizeof(float)));
  std::string bytes = question_of(Task::check, update, replay);
  append(bytes, gains);
  return bytes;
}

void Replayer::update(State& state, const Block& base, const Block& other) {
  const Question question(base.tensor().argument());
  const Head& head = question.head;
  const Allowance allowance = allowance_of(head, base.dtype(), other.dtype());
  if (head.task != Task::check)
    state.sums.resize(head.channel_count() * (head.task == Task::factor ? std::size_t{moment_count} : 1));
  const bool has_gains = head.task == Task::check;
  const std::span new_rows(question.new_rows, head.new_row_count);

  for (std::size_t done = 0; done < base.size();) {
    const std::uint64_t row = (base.first_element() + done) / head.columns;
    const std::uint64_t column = (base.first_element() + done) % head.columns;
    const std::size_t count = std::min<std::size_t>(head.columns - column, base.size() - done);
    const std::uint64_t expert_rows = head.rows / head.experts, expert = row / expert_rows;
    const std::size_t rows =
        column == 0 ? std::min<std::size_t>({4, (base.size() - done) / count, expert_rows - row % expert_rows}) : 1;
    const float* const right = question.right + expert * head.rank * head.columns + column;
    multiply({question.left + row * head.rank, right, head.rank, head.columns, rows, count}, update_.data());
    for (std::size_t i = 0; i < rows; ++i, done += count) {
      PlacedPiece piece{{&base.floats()[done], &other.floats()[done], &update_[i * count],
                         has_gains && head.channels == Channels::columns ? question.gains + column : nullptr,
                         question.column_bounds + expert * head.columns + column,
                         has_gains && head.channels == Channels::rows ? question.gains[row + i] : 1,
                         question.row_bounds[row + i], count},
                        row + i,
                        column};
      if (const auto found = std::ranges::lower_bound(new_rows, piece.row);
          found != new_rows.end() && *found == piece.row)
        piece.base = question.new_values + static_cast<std::uint64_t>(found - new_rows.begin()) * head.columns + column;
      switch (head.task) {
        case Task::norms: add_norms(state.sums, piece, head.channels); break;
        case Task::factor: add_moments(state.sums, piece, head); break;
        case Task::check: add_check(state.replayed, piece, head, allowance, scratch_.data()); break;
      }
    }
  }
}

void Replayer::merge(State& state, const State& next) {
  state.sums.resize(std::max(state.sums.size(), next.sums.size()));
  std::transform(next.sums.begin(), next.sums.end(), state.sums.begin(), state.sums.begin(), std::plus());
  pair_stats::Result& result = state.replayed.result;
  const pair_stats::Result& more = next.replayed.result;
  result.sums += more.sums;
  result.max_abs_diff = std::max(result.max_abs_diff, more.max_abs_diff);
  result.element_count += more.element_count;
  result.mismatch_count += more.mismatch_count;
  if (result.first.index == unknown) result.first = more.first;
  if (size_of(more.worst) > size_of(result.worst)) result.worst = more.worst;
  state.replayed.change_squares += next.replayed.change_squares;
  state.replayed.kept_change += next.replayed.kept_change;
}

void Replayer::finish(const State& state, const Tensor& tensor, Metrics& metrics) {
  const Head head = Question(tensor.argument()).head;
  if (head.task == Task::check) return metrics.set_detail(pair_stats::detail::to_bytes(state.replayed));
  if (head.task == Task::factor)
    return metrics.set_detail(pair_stats::detail::to_bytes(factor_of(state.sums, head.channels)));
  std::string norms;
  for (const double sum : state.sums) norms += pair_stats::detail::to_bytes(static_cast<float>(std::sqrt(sum)));
  metrics.set_detail(norms);
}

}  // namespace lens::diff
