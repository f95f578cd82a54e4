#include "chain.hpp"

#include <fmt/core.h>

#include <lens/text.hpp>
#include <lens/vocabulary/metadata.hpp>
#include <utility>

#include "lib/alignment/names.hpp"
#include "lib/file_names/file_names.hpp"
#include "lib/json_walk/json.hpp"
#include "lib/numbering/numbering.hpp"
#include "lib/saves/names.hpp"

namespace lens::drift {
namespace {

constexpr std::size_t remembered_steps = 8;

// What a save shows while it is written. A writer may also reserve its space first, which then reads as zeros.
constexpr std::string_view marks_of_a_cut =
    "truncated malformed empty-file not-a-checkpoint no-tensors missing-shard unfinished-save missing-state zero-run";
// These can also come of zeros that fill whole tensors, or of writing over an older save.
constexpr std::string_view marks_of_doubt =
    "missing-tensor unlisted-tensor unexpected-tensor checksum-mismatch state-mismatch config-mismatch weights-lost "
    "irregular-structure dead-layer dead-slice dead-rows zero-scale zero-initialized constant-run";

Wait wait_after(const std::vector<JudgedFinding>& findings) {
  Wait wait = Wait::nothing;
  for (const JudgedFinding& finding : findings) {
    if (finding.fails && has_word(marks_of_a_cut, finding.rule)) return Wait::newer_save;
    if ((finding.fails && has_word(marks_of_doubt, finding.rule)) || finding.rule == rule_id::missing_state)
      wait = Wait::quiet;
  }
  return wait;
}

Checked unchecked(const Error& error) {
  if (error.status() >= LENS_CANCELLED) throw error;
  return {.settled = {LENS_VERDICT_INCOMPLETE, 2, error.status(), error.what()}, .wait = Wait::newer_save};
}

// Null unless it is still whole.
std::shared_ptr<OwnedInput> open_as_base(const Session& session, const std::string& address) {
  try {
    auto input = std::make_shared<OwnedInput>(session, address);
    input->set_role(LENS_INPUT_DROPPED);
    return input->error_count() == 0 ? input : nullptr;
  } catch (const Error& error) {
    if (error.status() >= LENS_CANCELLED) throw;
    return nullptr;
  }
}

enum class Order { later, repeat, earlier };

// `step` is the one that the save records. accelerate records 0 in every save.
Order order_of(const WatchedSave& save, std::optional<double> step, const History& history) {
  const std::optional<double> before = history.run.steps.back().logged_step;
  const bool is_same_name = save.save.address == history.save.address;
  const bool has_steps = step > 0.0 && before > 0.0;
  if (save.kind == WatchedSave::Kind::replaced || history.is_replaced) {
    if (!has_steps || step > before) return Order::later;
    return is_same_name && step < before ? Order::earlier : Order::repeat;
  }
  if (has_steps && step != before) return step > before ? Order::later : Order::earlier;
  const bool is_by_name = !loss_in(save.save.name) && alignment::natural_less(save.save.name, history.save.name);
  return is_same_name || is_by_name ? Order::earlier : Order::later;
}

// Leaves the interval that leads to the newest step.
void shorten(Run& run) {
  if (run.intervals.size() > 1) run.intervals.erase(run.intervals.begin());
  for (Interval& interval : run.intervals) interval.comparison.reset();
  if (run.steps.size() <= remembered_steps) return;
  run.steps.erase(run.steps.begin());
  for (Interval& interval : run.intervals) {
    --interval.from;
    --interval.to;
  }
}

// Once the later save is concluded.
void judge(History& history, Path path) {
  Run& run = history.run;
  const bool is_far = path.is_far();
  Interval& interval = run.intervals.emplace_back(std::move(path.interval));
  run.place_steps();
  history.paces.set_jump_metrics(run, interval);
  set_stillness_metrics(run, interval, history.is_still);
  set_model_metrics(run, run.intervals.size() - 1);
  interval.comparison->judge();
  // A divergence is reported where it starts. Once the run has calmed down, the next one is news again.
  const auto is_reported = [&](const Move& move) { return interval.comparison->is_reported(move.pair, "diverged"); };
  run.steps.back().is_diverged =
      std::ranges::any_of(interval.moves, is_reported) || (run.steps[interval.from].is_diverged && is_far);
}

}  // namespace

std::set<std::string> Chain::kinds_of_files(const WatchedSave& save) const {
  std::set<std::string> kinds;
  for (const auto& [path, state] : save.files) {
    const std::string name = path.substr(path.rfind('/') + 1);
    if (file_names::is_weights(name, session_.file_types()) || file_names::is_trainer_state(name))
      kinds.insert(numbering::without_numbers(path));
  }
  return kinds;
}

Checked Chain::open(const WatchedSave& save) const {
  return {.input = std::make_unique<OwnedInput>(session_, save.save.address)};
}

// Once the analyzers have run. `checked.step` is the one that the save logs, and becomes the best that is known.
void Chain::conclude(Checked& checked, const WatchedSave& save) const {
  json_walk::Json training;
  for (const Document& document : checked.input->documents()) {
    if (document.name == document_name::training) training = json_walk::Json::parse(document.json);
  }
  const std::string& name = save.save.name;
  for (const std::optional<double>& step :
       {training["step"].number(), number_after(name, step_words), training["updates"].number(),
        checked.step > 0.0 ? checked.step : std::nullopt, number_after(name, "checkpoint ckpt")}) {
    if ((checked.step = step)) break;
  }
  // Where no trainer's table says what belongs in a save, those before it do.
  if (save.save.is_folder && training["trainer"].text().empty()) {
    checked.wait = Wait::next_look;
    std::vector<std::string> absent;
    if (save.kind == WatchedSave::Kind::numbered)
      std::ranges::set_difference(history_.usual_files, kinds_of_files(save), std::back_inserter(absent));
    if (!absent.empty()) {
      checked.input->add({.rule = rule_id::unfinished_save,
                          .message = fmt::format("it lacks {}, which the save before it has", listed(absent)),
                          .file = checked.input->name(),
                          .key = "usual"});
    }
  }
  checked.input->conclude();
}

Wait Chain::wait_for(const WatchedSave& save) const {
  if (save.kind == WatchedSave::Kind::staged) return Wait::newer_save;
  try {
    Checked checked = open(save);
    checked.input->analyze_headers();
    conclude(checked, save);
    return std::max(checked.wait, wait_after(checked.input->findings()));
  } catch (const Error& error) {
    return error.status() == LENS_UNAVAILABLE ? Wait::nothing : unchecked(error).wait;
  }
}

// Lets the next save be compared with this one.
void Chain::move_on(History& history, const WatchedSave& save) const {
  shorten(history.run);
  history.save = save.save;
  history.is_replaced = save.kind == WatchedSave::Kind::replaced;
  history.files = kinds_of_files(save);
  // One save may have been given an export.
  history.usual_files = history.files;
  std::erase_if(history.usual_files, [&](const std::string& file) {
    return !file_names::is_trainer_state(file) && !history_.files.contains(file);
  });
  history.input = open_as_base(session_, save.save.address);
}

// False if the earlier save could not be read, which says nothing about this one.
bool Chain::check_against(History history, const WatchedSave& save, Checked& checked) const {
  checked = open(save);
  const Input& input = *checked.input;
  Step step = step_of(input, save.save.name);
  checked.step = step.logged_step;
  const Order order = history.input ? order_of(save, step.logged_step, history) : Order::earlier;
  if (order == Order::earlier) history = {};
  history.run.steps.push_back(std::move(step));
  Open next{input, history.run.steps.size() - 1, input.error_count()};
  const bool is_either_replaced = save.kind == WatchedSave::Kind::replaced || history.is_replaced;
  std::optional<Path> path;
  std::optional<Error> mismatch;
  if (order == Order::later && is_whole(input)) {
    const Input& earlier = *history.input;
    Open base{earlier, next.step - 1, 0, true, std::move(history.track_of)};
    const Pairing pairing = pair_weights(earlier, input);
    if (pairing.is_other_model()) {
      if (!is_either_replaced) mismatch = not_one_model(earlier, input);
    } else if (!lacks_weights(session_, earlier, input, pairing, false) && !pairing.pairs.empty()) {
      path = compare(session_, history.run, base, next, pairing);
      if (!earlier.is_fully_checked() || earlier.error_count() > 0) return false;
    }
  }
  if (!next.is_analyzed) input.analyze();
  conclude(checked, save);
  const bool has_own_errors = input.error_count() > 0;
  history.run.steps.back().error_count = input.error_count();
  const bool is_repeat = order == Order::repeat || (path && is_either_replaced && !path->interval.has_movement() &&
                                                    save.save.address != history.save.address);
  if (path && !is_repeat) {
    checked.base = history.run.steps[path->interval.from].target;
    checked.rel_l2 = path->interval.total.rel_l2();
    judge(history, std::move(*path));
  } else if (next.step > 0) {
    history = {.run = {.steps = {history.run.steps.back()}, .intervals = {}, .tracks = {}, .left_out = {}}};
    next.track_of.clear();
  }
  checked.settled = input.settle();
  if (mismatch && checked.settled.verdict == LENS_VERDICT_PASS) checked.settled = unchecked(*mismatch).settled;
  checked.wait =
      std::max(checked.wait, checked.settled.failure != LENS_OK ? Wait::quiet : wait_after(input.findings()));
  if (has_own_errors || is_repeat || !input.is_fully_checked() || session_.flags().flag("headers-only") ||
      save.kind == WatchedSave::Kind::companion || save.kind == WatchedSave::Kind::staged)
    return true;
  history.track_of = std::move(next.track_of);
  move_on(history, save);
  checked.history = std::move(history);
  return true;
}

bool Chain::reopen_base(const RunFolder& folder) {
  const WatchedSave* base = folder.find(history_.save.address);
  if (base != nullptr && !base->is_pending && !base->has_shrunk)
    history_.input = open_as_base(session_, history_.save.address);
  return history_.input != nullptr;
}

Checked Chain::check(const WatchedSave& save, const RunFolder& folder) {
  Checked checked;
  // One that has a verdict has only gained files since, and was compared before.
  for (int tries = save.verdict ? 0 : 2; tries > 0 && (history_.input || reopen_base(folder)); --tries) {
    try {
      if (check_against(history_, save, checked)) return checked;
    } catch (const Error& error) {
      // If it is this save that cannot be opened, the earlier one stays for the next.
      if (error.status() >= LENS_CANCELLED || !checked.input) return unchecked(error);
    }
    checked = {};
    history_.input.reset();
  }
  try {
    (void)check_against({}, save, checked);
  } catch (const Error& error) {
    return unchecked(error);
  }
  if (save.verdict && save.save.address != history_.save.address) checked.history.reset();
  if (!save.verdict && !history_.run.steps.empty()) checked.is_base_lost = true;
  return checked;
}

void Chain::accept(Checked& checked) {
  if (checked.history) history_ = std::move(*checked.history);
  checked.history.reset();
}

}  // namespace lens::drift
