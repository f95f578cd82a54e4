// The metrics of `drift-jump`: each move against the tensor's own past, its peers and the model.
#include <span>

#include "median.hpp"
#include "metrics.hpp"

namespace lens::drift {
namespace {

constexpr std::size_t remembered_intervals = 32;
constexpr std::size_t recent_intervals = 3;
constexpr std::size_t min_peers = 2;  // of two tensors that disagree, neither is the odd one

using PastMove = Paces::PastMove;

template <class Item>
std::span<const Item> latest(const std::vector<Item>& items, std::size_t count) {
  return std::span(items).last(std::min(items.size(), count));
}

template <class Item>
void remember(std::vector<Item>& items, Item item, std::size_t most) {
  if (items.size() == most) items.erase(items.begin());
  items.push_back(item);
}

struct Speed {
  double jump;  // 1 within the range of what is usual
  double pace;  // unlike the jump, it stays high while a run gathers speed
};

Speed speed_of(const Run& run, const Interval& now, const Move& move, const std::vector<PastMove>& past) {
  std::vector<double> earlier, allowed;
  for (const PastMove& then : past) {
    earlier.push_back(then.distance);
    allowed.push_back(then.distance * allowance(then.reach, run.reach(now)));
  }
  // A lone earlier move may be the start of a warm-up. And a run that gathers speed leaves its median behind.
  const double usual = *median(allowed) * (allowed.size() == 1 ? 2 : 1);
  const double most = std::max(usual, allowed.back() / 2);
  const double least = std::min(*median(earlier), most);
  return {move.distance() / std::clamp(move.distance(), least, most), move.distance() / usual};
}

// The move is mostly one spike, or a run of zeros: what those take from the norm is all of the move.
bool looks_like_damage(const Move& move) {
  const Sums& sums = move.sums;
  if (sums.difference_squares == 0) return false;
  return move.max_abs_diff / std::sqrt(sums.difference_squares) > 0.5 ||
         std::abs((sums.base_squares - sums.other_squares) / sums.difference_squares - 1) < 0.05;
}

double relative_move(const Sums& sums) {
  const auto larger = std::max(sums.base_squares, sums.other_squares);
  return larger > 0 ? static_cast<double>(std::sqrt(sums.difference_squares / larger)) : 0;
}

// The distances of the tensors that moved in an interval.
class Peers {
 public:
  Peers(const Run& run, const Interval& interval) : run_(run) {
    for (const Move& move : interval.moves) {
      if (!move.is_moving()) continue;
      all_.push_back(move.distance());
      by_role_[run.tracks[move.track].role].push_back(move.distance());
    }
    std::ranges::sort(all_);
    for (auto& [role, distances] : by_role_) std::ranges::sort(distances);
  }

  [[nodiscard]] std::optional<double> over_model(const Move& move) const { return ratio(move, all_); }
  [[nodiscard]] std::optional<double> over_role(const Move& move) const {
    return move.is_moving() ? ratio(move, by_role_.at(run_.tracks[move.track].role)) : std::nullopt;
  }

 private:
  static std::optional<double> ratio(const Move& move, const std::vector<double>& distances) {
    if (!move.is_moving() || distances.size() <= min_peers) return std::nullopt;
    return move.distance() / *median_of_others(distances, move.distance());
  }

  const Run& run_;
  std::vector<double> all_;
  std::map<std::string_view, std::vector<double>> by_role_;
};

// After `set_own_metrics`.
void set_comparative_metrics(const Run& run, const Interval& interval, double earlier_model_jump) {
  const Peers peers(run, interval);
  for (const Move& move : interval.moves) {
    const std::optional<double> jump = interval.comparison->metric(move.pair, "jump");
    const std::optional<double> to_model = peers.over_model(move), to_role = peers.over_role(move);
    interval.set_metrics(move,
                         {
                             {"has_history", interval.model_jump.has_value()},
                             {"model_jump", interval.model_jump},
                             {"earlier_model_jump", earlier_model_jump},
                             {"own_jump", jump.value_or(0)},
                             {"jump_over_model", jump.value_or(0) / std::max(interval.model_jump.value_or(1), 1.0)},
                             {"move_to_model", to_model},
                             {"move_to_peers", to_role},
                             {"first_move_to_peers", jump ? 0 : to_role.value_or(0)},
                             {"moves_alone", !to_model},
                             {"lead", to_role ? std::min(to_model, to_role) : to_model},
                             {"relative_move", relative_move(move.sums)},
                             {"is_damage", run.steps[interval.to].error_count > 0 && looks_like_damage(move)},
                         });
  }
}

void set_own_metrics(const Run& run, Interval& interval, std::vector<std::vector<PastMove>>& pasts) {
  std::vector<double> jumps, paces;
  for (const Move& move : interval.moves) {
    if (!move.is_moving() || move.distance() == 0) continue;
    std::vector<PastMove>& past = pasts[move.track];
    double earlier = 0;
    for (const PastMove& then : latest(past, recent_intervals)) earlier = std::max(earlier, then.jump);
    interval.comparison->set_metric(move.pair, "earlier_jump", earlier);
    const Speed speed = past.empty() ? Speed{} : speed_of(run, interval, move, past);
    if (!past.empty()) {
      interval.comparison->set_metric(move.pair, "jump", speed.jump);
      jumps.push_back(speed.jump);
      paces.push_back(speed.pace);
    }
    if (!run.steps[interval.to].is_bypassed)
      remember(past, {run.reach(interval), move.distance(), speed.jump}, remembered_intervals);
  }
  interval.model_jump = median(std::move(jumps));
  interval.model_pace = median(std::move(paces));
}

}  // namespace

void Paces::set_jump_metrics(const Run& run, Interval& interval) {
  pasts_.resize(run.tracks.size());
  set_own_metrics(run, interval, pasts_);
  set_comparative_metrics(run, interval, model_jumps_.empty() ? 0 : std::ranges::max(model_jumps_));
  if (interval.model_jump && !run.steps[interval.to].is_bypassed)
    remember(model_jumps_, *interval.model_jump, recent_intervals);
}

}  // namespace lens::drift
