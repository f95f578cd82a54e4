#include "jumps.hpp"

#include <span>

#include "median.hpp"

namespace lens::drift {
namespace {

constexpr std::size_t remembered_intervals = 32;
constexpr std::size_t aftermath_intervals = 3;
constexpr std::size_t min_peers = 2;  // of two tensors that disagree, neither is the odd one

// Moves are compared as absolute distances, since relative ones are huge at first for whatever starts at zero.
struct PastMove {
  const Interval* interval;
  double distance;
  double jump;
};

template <class Item>
std::span<const Item> latest(const std::vector<Item>& items, std::size_t count) {
  return std::span(items).last(std::min(items.size(), count));
}

// 1 within the range of what is usual.
std::optional<double> jump_of(const Run& run, const Interval& now, const Move& move,
                              const std::vector<PastMove>& past) {
  if (past.empty()) return std::nullopt;
  std::vector<double> earlier, allowed;
  for (const PastMove& then : latest(past, remembered_intervals)) {
    earlier.push_back(then.distance);
    allowed.push_back(then.distance * run.allowance(*then.interval, now));
  }
  // A lone earlier move may be the start of a warm-up. And a run that gathers speed leaves its median behind.
  const double most = allowed.size() == 1 ? allowed.back() * 2 : std::max(*median(allowed), allowed.back() / 2);
  const double least = std::min(*median(earlier), most);
  return move.distance() / std::clamp(move.distance(), least, most);
}

// Unlike the jump, it stays high while a run gathers speed.
double pace_of(const Run& run, const Interval& now, const Move& move, const std::vector<PastMove>& past) {
  std::vector<double> allowed;
  for (const PastMove& then : latest(past, remembered_intervals)) {
    allowed.push_back(then.distance * run.allowance(*then.interval, now));
  }
  return move.distance() / (*median(allowed) * (allowed.size() == 1 ? 2 : 1));
}

void set_peer_metrics(const Run& run, const Interval& interval) {
  std::vector<double> all;
  std::map<std::string_view, std::vector<double>> by_role;
  for (const Move& move : interval.moves) {
    if (!move.is_moving()) continue;
    all.push_back(move.distance());
    by_role[run.tracks[move.track].role].push_back(move.distance());
  }
  std::ranges::sort(all);
  for (auto& [role, distances] : by_role) std::ranges::sort(distances);

  for (const Move& move : interval.moves) {
    if (!move.is_moving()) continue;
    const auto set_ratio = [&](std::string_view name, const std::vector<double>& distances) {
      if (distances.size() <= min_peers) return;
      interval.comparison->set_metric(move.pair, name, move.distance() / *median_of_others(distances, move.distance()));
    };
    set_ratio("move_to_model", all);
    set_ratio("move_to_peers", by_role[run.tracks[move.track].role]);
  }
}

void set_own_metrics(const Run& run, Interval& interval, std::vector<std::vector<PastMove>>& pasts) {
  std::vector<double> jumps, paces;
  for (const Move& move : interval.moves) {
    if (!move.is_moving() || move.distance() == 0) continue;
    std::vector<PastMove>& past = pasts[move.track];
    double earlier = 0;
    for (const PastMove& then : latest(past, aftermath_intervals)) earlier = std::max(earlier, then.jump);
    interval.comparison->set_metric(move.pair, "earlier_jump", earlier);
    const std::optional<double> jump = jump_of(run, interval, move, past);
    if (jump) {
      interval.comparison->set_metric(move.pair, "jump", *jump);
      jumps.push_back(*jump);
      paces.push_back(pace_of(run, interval, move, past));
    }
    if (!run.steps[interval.to].is_bypassed) past.push_back({&interval, move.distance(), jump.value_or(0)});
  }
  interval.model_jump = median(std::move(jumps));
  interval.model_pace = median(std::move(paces));
}

}  // namespace

void set_jump_metrics(Run& run) {
  std::vector<std::vector<PastMove>> pasts(run.tracks.size());
  std::vector<double> model_jumps;
  for (Interval& interval : run.intervals) {
    set_peer_metrics(run, interval);
    set_own_metrics(run, interval, pasts);
    double earlier = 0;
    for (const double jump : latest(model_jumps, aftermath_intervals)) earlier = std::max(earlier, jump);
    for (const Move& move : interval.moves) {
      const auto set = [&](std::string_view name, std::optional<double> value) {
        if (value) interval.comparison->set_metric(move.pair, name, *value);
      };
      set("model_jump", interval.model_jump);
      set("earlier_model_jump", earlier);
    }
    if (interval.model_jump && !run.steps[interval.to].is_bypassed) model_jumps.push_back(*interval.model_jump);
  }
}

}  // namespace lens::drift
