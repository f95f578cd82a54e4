#include "run.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <unordered_map>

#include "common/alignment/alignment.hpp"
#include "steps.hpp"

namespace lens::drift {
namespace {

constexpr std::string_view usage =
    "Name two or more checkpoints in the order of training, or the folder that holds them";

RunFolder steps_of(const Session& session) {
  const std::vector<std::string> operands = session.operands();
  if (operands.size() > 1) return {operands, {}};
  if (operands.empty()) throw unsupported(fmt::format("drift has nothing to compare. {}", usage));
  RunFolder folder;
  try {
    folder = find_steps(session.list(operands.front()));
  } catch (const Error& error) {
    if (error.status() != LENS_UNSUPPORTED) throw;
    throw unsupported(fmt::format("{} is not a folder that can be listed. {}", printable(operands.front()), usage));
  }
  if (folder.steps.size() < 2) {
    throw unsupported(fmt::format("{} holds {} with a numbered name such as checkpoint-500 or step_1000.pt. {}",
                                  printable(operands.front()),
                                  folder.steps.empty() ? "no checkpoint" : "only one checkpoint", usage));
  }
  return folder;
}

bool is_trained(const Member& tensor) {
  return tensor.is_floating() && tensor.element_count() > 0 &&
         !has_word("optimizer buffer quant_scale", tensor.bucket());
}

bool is_selected(const Member& tensor) { return tensor.is_included() && !tensor.is_excluded(); }

bool is_whole(const Input& input) {
  const std::vector<Member> weights = input.weights();
  const auto is_missed = [](const Member& weight) {
    return weight.is_lost() && is_selected(weight) && weight.bucket() != "optimizer";
  };
  return !weights.empty() && std::ranges::none_of(weights, is_missed);
}

double precision_of(const Member& tensor) {
  if (!tensor.scheme().empty() || traits(tensor.dtype()).bytes == 1) return 0x1p-3;
  switch (tensor.dtype()) {
    case LENS_BF16: return 0x1p-7;
    case LENS_F16: return 0x1p-10;
    case LENS_F32: return 0x1p-23;
    default: return 0x1p-52;
  }
}

class Walk {
 public:
  Walk(const Session& session, Run& run) : session_(session), run_(run) {}

  void visit(const std::string& address) {
    const std::size_t step = run_.steps.size();
    run_.steps.push_back({printable(address)});
    if (step > 0) run_.intervals.push_back({held_ ? held_->step : step - 1, step});
    std::optional<Open> next;
    if (!attempt([&] { next = Open{session_.open(address), step}; })) return;
    run_.steps.back().target = next->input.name();
    // The next whole checkpoint is compared across a damaged one.
    if (!is_whole(next->input)) return close(*next);
    if (held_) {
      attempt([&] { compare(*held_, *next, run_.intervals.back()); });
      close(*held_);
    }
    held_ = std::move(next);
  }

  void finish() {
    if (held_) close(*held_);
  }

 private:
  struct Open {
    Input input;
    std::size_t step;
    bool is_analyzed = false;
    std::unordered_map<std::uint64_t, std::size_t> track_of = {};  // by tensor
  };

  // What goes wrong with one checkpoint does not stop the rest.
  template <class Action>
  bool attempt(Action action) {
    try {
      action();
      return true;
    } catch (const Error& error) {
      if (error.status() == LENS_CANCELLED || error.status() == LENS_FAILED) throw;
      if (failures_.emplace(error.what()).second) session_.add_failure(error);
      return false;
    }
  }

  void close(const Open& open) {
    const bool is_analyzed = open.is_analyzed || attempt([&] { open.input.analyze(); });
    const bool is_read =
        is_analyzed && !session_.flags().flag("headers-only") && std::ranges::any_of(open.input.weights(), is_selected);
    open.input.conclude();
    Step& step = run_.steps[open.step];
    step.input = open.input;
    step.error_count = open.input.error_count();
    step.is_checked = is_read && open.input.is_fully_checked();
  }

  static std::vector<Pair> pairs_of(const Input& base, const Input& other, std::size_t& unmatched_count) {
    const auto untied = [](const Member& tensor) { return tensor.is_alias() ? tensor.alias_of() : tensor.index(); };
    std::set<std::pair<std::uint64_t, std::uint64_t>> paired;
    std::vector<Pair> pairs;
    for (const alignment::Match& match : alignment::match(alignment::items_of(base), alignment::items_of(other))) {
      const Member tensor = match.other != unknown ? other.member(match.other) : base.member(match.base);
      if (!is_trained(tensor)) continue;
      if (!match.has_both() || !std::ranges::equal(base.member(match.base).shape(), tensor.shape())) {
        ++unmatched_count;
      } else if (paired.emplace(untied(base.member(match.base)), untied(tensor)).second) {
        pairs.push_back({match.other_name, match.base, match.other});
      }
    }
    return pairs;
  }

  void compare(Open& base, Open& other, Interval& interval) {
    const std::vector<Pair> pairs = pairs_of(base.input, other.input, interval.unmatched_count);
    if (pairs.empty()) {
      throw unsupported(
          fmt::format("{} and {} have no selected weight of the same name and shape. `lens diff` shows how they differ",
                      base.input.name(), other.input.name()));
    }
    std::uint32_t flags = LENS_COMPARE_FOR_RULES | LENS_COMPARE_ANALYZE_OTHER;
    if (!base.is_analyzed) flags |= LENS_COMPARE_ANALYZE_BASE;
    interval.comparison = session_.compare(base.input, other.input, difference::analyzer_id, pairs, flags);
    base.is_analyzed = other.is_analyzed = true;

    for (std::size_t i = 0; i < pairs.size(); ++i) {
      const Member tensor = other.input.member(pairs[i].other);
      const auto known = base.track_of.find(pairs[i].base);
      const std::size_t track = known != base.track_of.end() ? known->second : add_track(tensor);
      other.track_of[pairs[i].other] = track;
      if (!interval.comparison->was_compared(i)) continue;
      const difference::Result result = difference::decode_result(interval.comparison->detail(i));
      interval.moves.push_back({track, i, pairs[i].name, result.sums, static_cast<double>(result.max_abs_diff),
                                result.element_count, result.changed_count, precision_of(tensor)});
      interval.total += result.sums;
      interval.components[run_.tracks[track].component] += result.sums;
    }
  }

  std::size_t add_track(const Member& tensor) {
    run_.tracks.push_back({std::string(tensor.name()), std::string(tensor.bucket()), std::string(tensor.component()),
                           std::string(tensor.role())});
    return run_.tracks.size() - 1;
  }

  const Session& session_;
  Run& run_;
  std::set<std::string> failures_;  // each is told once
  std::optional<Open> held_;        // the last whole checkpoint
};

void label_steps(std::vector<Step>& steps) {
  std::vector<std::string> targets;
  for (const Step& step : steps) targets.push_back(step.target);
  const std::vector<std::string> labels = short_labels(targets);
  const std::vector<double> numbers = step_numbers(labels);
  for (std::size_t i = 0; i < steps.size(); ++i) {
    steps[i].label = labels[i];
    steps[i].number = numbers[i];
  }
}

}  // namespace

const Step* Run::first_with_error() const {
  const auto found = std::ranges::find_if(steps, [](const Step& step) { return step.error_count > 0; });
  return found == steps.end() ? nullptr : &*found;
}

const Step* Run::last_healthy() const {
  const Step* last = nullptr;
  for (const Step& step : steps) {
    if (step.error_count > 0) break;
    if (step.is_checked) last = &step;
  }
  return last;
}

Run measure(const Session& session) {
  RunFolder folder = steps_of(session);
  Run run;
  run.left_out = std::move(folder.left_out);
  Walk walk(session, run);
  for (const std::string& address : folder.steps) walk.visit(address);
  walk.finish();
  label_steps(run.steps);
  return run;
}

}  // namespace lens::drift
