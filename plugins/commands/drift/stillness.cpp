// The metrics of `frozen-tensor`: for how long a tensor stands still, and whether it could have been expected to move.
#include <lens/vocabulary/tags.hpp>
#include <set>

#include "lib/dotted/dotted.hpp"
#include "median.hpp"
#include "metrics.hpp"

namespace lens::drift {
namespace {

constexpr std::uint64_t min_other_elements = 16;
constexpr double max_resolutions = 1e30;  // a tensor of zeros shows any move

// The spacing of the values that a tensor can take, at its own size.
double resolution_of(const Move& move) { return move.precision * move.size(); }

struct Evidence {
  double move_in_resolutions = 0;
  double coarse_changed_share = 0;
  double role_changed_share = 0;
  bool is_module_moving = false;
  bool are_adapters_moving = false;

  void keep_strongest(const Evidence& more) {
    move_in_resolutions = std::max(move_in_resolutions, more.move_in_resolutions);
    coarse_changed_share = std::max(coarse_changed_share, more.coarse_changed_share);
    role_changed_share = std::max(role_changed_share, more.role_changed_share);
    is_module_moving = is_module_moving || more.is_module_moving;
    are_adapters_moving = are_adapters_moving || more.are_adapters_moving;
  }
};

// What the other tensors of an interval did.
class OtherTensors {
 public:
  OtherTensors(const Run& run, const Interval& interval) : run_(run) {
    std::vector<double> distances;
    for (const Move& move : interval.moves) {
      const Track& track = run.tracks[move.track];
      if (move.is_finite()) shares_by_role_[track.role].push_back(move.changed_share());
      if (!move.is_moving()) continue;
      distances.push_back(move.distance());
      moving_modules_.insert(prefix_of(track.name));
      are_adapters_moving_ = are_adapters_moving_ || track.bucket == bucket::adapter;
      if (move.element_count < min_other_elements) continue;
      double& share = share_by_resolution_[resolution_of(move)];
      share = std::max(share, move.changed_share());
    }
    typical_distance_ = median(std::move(distances)).value_or(0);
    for (auto& [role, shares] : shares_by_role_) std::ranges::sort(shares);
    double largest = 0;
    for (auto entry = share_by_resolution_.rbegin(); entry != share_by_resolution_.rend(); ++entry) {
      entry->second = largest = std::max(largest, entry->second);
    }
  }

  [[nodiscard]] Evidence against(const Move& still) const {
    const Track& track = run_.tracks[still.track];
    const double resolution = resolution_of(still);
    const auto coarse = share_by_resolution_.lower_bound(resolution * nearly);
    return {resolution > 0 ? std::min(typical_distance_ / resolution, max_resolutions) : max_resolutions,
            coarse == share_by_resolution_.end() ? 0 : coarse->second,
            median_of_others(shares_by_role_.at(track.role), 0).value_or(0),
            moving_modules_.contains(prefix_of(track.name)), are_adapters_moving_};
  }

 private:
  static constexpr double nearly = 0.75;

  const Run& run_;
  double typical_distance_ = 0;
  std::map<double, double> share_by_resolution_;  // the largest changed share at this resolution or a coarser one
  std::map<std::string_view, std::vector<double>> shares_by_role_;
  std::set<std::string_view> moving_modules_;
  bool are_adapters_moving_ = false;
};

struct Stretch {
  const Interval* start;
  std::size_t pair;
  std::size_t length = 0;
  Evidence evidence = {};
};

void describe(const Stretch& stretch, bool moves_again) {
  const auto set = [&](std::string_view name, double value) {
    stretch.start->comparison->set_metric(stretch.pair, name, value);
  };
  set("still_steps", static_cast<double>(stretch.length));
  set("moves_again", moves_again);
  set("move_in_resolutions", stretch.evidence.move_in_resolutions);
  set("coarse_changed_share", stretch.evidence.coarse_changed_share);
  set("role_changed_share", stretch.evidence.role_changed_share);
  set("is_module_moving", stretch.evidence.is_module_moving);
  set("are_adapters_moving", stretch.evidence.are_adapters_moving);
}

}  // namespace

void set_stillness_metrics(const Run& run) {
  std::vector<std::optional<Stretch>> stretches(run.tracks.size());
  for (const Interval& interval : run.intervals) {
    for (const Move& move : interval.moves) interval.comparison->set_metric(move.pair, "still_steps", 0);
    if (!interval.has_movement()) continue;
    const OtherTensors others(run, interval);
    for (const Move& move : interval.moves) {
      std::optional<Stretch>& stretch = stretches[move.track];
      if (move.is_still()) {
        if (!stretch) stretch = Stretch{&interval, move.pair};
        ++stretch->length;
        stretch->evidence.keep_strongest(others.against(move));
      } else if (stretch && move.is_moving()) {
        describe(*stretch, true);
        stretch.reset();
      }
    }
  }
  for (const std::optional<Stretch>& stretch : stretches) {
    if (stretch) describe(*stretch, false);
  }
}

void set_stillness_metrics(const Run& run, const Interval& newest, std::vector<bool>& is_still) {
  for (const Move& move : newest.moves) newest.comparison->set_metric(move.pair, "still_steps", 0);
  if (!newest.has_movement()) return;
  is_still.resize(run.tracks.size());
  const OtherTensors others(run, newest);
  for (const Move& move : newest.moves) {
    if (move.is_still() && !is_still[move.track]) describe({&newest, move.pair, 1, others.against(move)}, true);
    is_still[move.track] = move.is_still();
  }
}

}  // namespace lens::drift
