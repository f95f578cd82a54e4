#include "watcher.hpp"

#include <fmt/core.h>

#include <filesystem>
#include <lens/sdk/export.hpp>
#include <thread>
#include <utility>

#include "alerts.hpp"
#include "lib/json_walk/json.hpp"
#include "lib/saves/names.hpp"

namespace lens::drift {
namespace {

using Seconds = std::chrono::duration<double>;
using namespace std::chrono_literals;

constexpr Seconds quiet_time = 5s;
constexpr Seconds time_until_note = 60s;
constexpr unsigned max_faults = 3;
// The report has the first saves that did not pass. All of them would make memory grow.
constexpr std::size_t max_reported = 10;

// For one that has nothing to open.
Settled abandoned(const std::string& name) {
  constexpr const char* message = "it holds no weights, so the save was abandoned";
  return {LENS_VERDICT_FAIL, 1, LENS_OK, "1 error",
          fmt::format(R"([{{"rule": "{}", "severity": "error", "checkpoint": {}, "tensors": [], "message": "{}", )"
                      R"("advice": "Go back to the save before it.", "file": {}}}])",
                      rule_id::unfinished_save, json_walk::quoted(name), message, json_walk::quoted(name))};
}

// Damage changes a few tensors, and another save most.
bool is_another_save(const Checked& checked) {
  const json_walk::Json findings = json_walk::Json::parse(checked.settled.findings_json);
  std::size_t changed = 0;
  for (const json_walk::Json& finding : findings.members()) {
    if (finding["rule"].text() == rule_id::checksum_mismatch && finding["key"].text() == "seal")
      changed += finding["tensors"].members().size();
  }
  return checked.input && 2 * changed > checked.input->tensor_count();
}

class Watcher {
 public:
  Watcher(const Session& session, const std::string& run)
      : session_(session),
        name_(printable(run)),
        interval_(seconds("interval", 5)),
        idle_(seconds("idle", INFINITY)),
        keeps_going_(session.flags().flag("keep-going")),
        alerts_(session),
        folder_(session, run) {
    if (interval_ <= 0s) throw unsupported("--interval must be above 0.");
  }

  WatchTally run() {
    try {
      while (take_turn()) sleep();
    } catch (const Error& error) {
      if (error.status() == LENS_CANCELLED) {
        end_on_signal();
      } else {
        session_.add_failure(error);
      }
    }
    return tally_;
  }

 private:
  [[nodiscard]] Seconds seconds(const char* flag, double otherwise) const {
    return Seconds(session_.flags().find(flag) ? session_.flags().number(flag) : otherwise);
  }

  void sleep() const {
    const Clock::time_point start = Clock::now();
    const Seconds length = std::min(interval_, idle_ - Seconds(start - folder_.changed_at()));
    for (Seconds left = length; left > 0s; left = length - (Clock::now() - start)) {
      throw_if_cancelled();
      std::this_thread::sleep_for(std::min<Seconds>(left, 50ms));
    }
    throw_if_cancelled();
  }

  // Whether to go on.
  bool take_turn() {
    const Clock::time_point start = Clock::now();
    const std::optional<Error> fault = look();
    const bool is_idle = start - folder_.changed_at() >= idle_ || idle_ == 0s;
    if (fault && is_idle) throw *fault;
    if (fault) return true;
    const Clock::time_point last_change = folder_.changed_at();
    if (!judge_what_is_ready(is_idle)) return false;
    if (!is_idle || (folder_.changed_at() > last_change && has_pending())) return true;
    if (tally_.verdicts != WatchTally().verdicts) return false;
    throw not_found(fmt::format(
        "no save came in {}. Name the folder that holds them, with names such as checkpoint-500, step_1000.pt or "
        "last.ckpt.",
        name_));
  }

  // Returns a fault that may pass.
  std::optional<Error> look() {
    try {
      for (const WatchedSave& save : folder_.look()) forget(save);
      if (std::exchange(is_faulty_, false) && has_been_listed_) note(name_ + " can be listed again");
      if (!std::exchange(has_been_listed_, true) && folder_.saves().empty() && idle_ > 0s)
        note(fmt::format("waiting for the first save in {}", name_));
      return std::nullopt;
    } catch (const Error& error) {
      if (error.status() >= LENS_CANCELLED) throw;
      // The trainer may not have made the folder yet.
      const bool may_pass = error.status() == LENS_NOT_FOUND ||
                            (keeps_going_ && (has_been_listed_ || error.status() == LENS_UNAVAILABLE));
      if (!may_pass && error.status() == LENS_UNSUPPORTED)
        throw unsupported(fmt::format("{}. Name the folder that a run writes its saves into, on a disk or in a store.",
                                      error.what()));
      if (!may_pass) throw;
      if (!std::exchange(is_faulty_, true) && idle_ > 0s)
        note(fmt::format("trying again until it can be listed: {}", error.what()));
      return error;
    }
  }

  void forget(const WatchedSave& save) {
    if (save.is_pending && !save.verdict && save.kind == WatchedSave::Kind::numbered) ++tally_.deleted;
    // It would fail the next save of that name.
    remove_seal(save);
  }

  static void remove_seal(const WatchedSave& save) {
    if (std::error_code absent; !save.seal.empty()) std::filesystem::remove(save.seal, absent);
  }

  [[nodiscard]] bool has_pending() const { return std::ranges::any_of(folder_.saves(), &WatchedSave::is_pending); }

  // A signal is its regular end, unless that would pass for the verdict on a save that has none.
  void end_on_signal() {
    try {
      folder_.look();
    } catch (const Error&) {
      // What was seen last has to do.
    }
    const bool has_verdict = tally_.verdicts[LENS_VERDICT_FAIL] > 0;
    for (const WatchedSave* save : folder_.saves()) {
      if (!save->is_pending || save->verdict) continue;
      note(printable(save->save.address) + " has not been checked");
      if (!has_verdict) throw_if_cancelled();
    }
    if (!has_been_listed_) throw_if_cancelled();
  }

  // last.ckpt goes on from the newest numbered save.
  Chain& chain_of(const WatchedSave& save) {
    const std::string& family = save.save.is_last && !main_family_.empty() ? main_family_ : save.family;
    return chains_.try_emplace(family, session_).first->second;
  }

  Wait wait_for(WatchedSave& save) {
    if (!save.wait) save.wait = chain_of(save).wait_for(save);
    return *save.wait;
  }

  // By a later save that is whole, or by two. Those that lay there before this one was begun do not count.
  bool is_overtaken(std::size_t position) {
    const std::vector<WatchedSave*>& saves = folder_.saves();
    const WatchedSave& own = *saves[position];
    std::size_t count = 0;
    for (std::size_t i = position + 1; i < saves.size() && saves[i]->family == own.family; ++i) {
      if (saves[i]->begun_at < own.begun_at) continue;
      if (++count == 2 || !saves[i]->is_pending || wait_for(*saves[i]) != Wait::newer_save) return true;
    }
    return false;
  }

  bool has_waited(std::size_t position, Wait wait) {
    const WatchedSave& save = *folder_.saves()[position];
    const Seconds quiet = save.seen_at - save.changed_at;
    if (wait <= Wait::next_look) return wait == Wait::nothing || quiet >= interval_;
    return quiet >= std::max(quiet_time, interval_) && (wait == Wait::quiet || is_overtaken(position));
  }

  // Whether to go on. A save holds up the later ones of its family, which are to be compared with it.
  bool judge_what_is_ready(bool is_last_turn) {
    std::set<std::string> held_up;
    for (std::size_t i = 0; i < folder_.saves().size(); ++i) {
      WatchedSave& save = *folder_.saves()[i];
      if (!save.is_pending || held_up.contains(save.family)) continue;
      const bool is_due = is_last_turn || (Clock::now() >= save.retry_at && has_waited(i, wait_for(save)));
      if (is_due && !judge(i, is_last_turn)) return false;
      if (!save.is_pending) continue;
      if (!save.verdict && !(save.has_shrunk && save.wait == Wait::newer_save)) held_up.insert(save.family);
      if (save.seen_at - save.changed_at >= time_until_note &&
          std::exchange(noted_, save.save.address) != save.save.address)
        note(printable(save.save.address) + " looks unfinished, and has not changed for a minute; waiting");
    }
    return true;
  }

  // Whether to go on. The save stays pending if its verdict cannot be trusted yet.
  bool judge(std::size_t position, bool is_last_turn) {
    WatchedSave& save = *folder_.saves()[position];
    // Another check would lack the comparison that it may have failed.
    if (save.verdict && save.is_beyond_repair) {
      save.is_pending = false;
      return true;
    }
    // It has gained files since it was sealed here, and the others have not been written to.
    if (save.verdict) remove_seal(save);
    Chain& chain = chain_of(save);
    Checked checked = chain.check(save, folder_);
    if (!save.seal.empty() && is_another_save(checked)) {
      note(printable(save.save.address) + " was saved again, so the seal that it got here is withdrawn");
      remove_seal(save);
      save.wait.reset();
      checked = chain.check(save, folder_);
    }
    const Clock::time_point last_change = save.changed_at;
    if (folder_.look_at(save)) return true;
    const bool is_good = checked.settled.verdict == LENS_VERDICT_PASS;
    const bool is_being_deleted = save.changed_at > last_change;
    if (!is_good && checked.wait >= Wait::quiet && is_being_deleted) return true;
    // An empty folder can outlast its save.
    if (!checked.input && save.has_shrunk && save.files.empty()) {
      forget(save);
      save.is_pending = false;
      return true;
    }
    if (keeps_going_ && checked.settled.failure == LENS_UNAVAILABLE && !is_last_turn) {
      if (++save.fault_count == 1) note(fmt::format("trying again later: {}", checked.settled.summary));
      save.retry_at = Clock::now() +
                      std::chrono::duration_cast<Clock::duration>(std::min(quiet_time, interval_ * save.fault_count));
      if (save.fault_count < max_faults || !is_overtaken(position)) return true;
    }
    save.wait = checked.settled.failure == LENS_UNAVAILABLE ? Wait::quiet : checked.wait;
    if (!is_last_turn && !has_waited(position, *save.wait)) return true;
    save.is_pending = false;
    save.fault_count = 0;
    if (!checked.input && checked.settled.failure == LENS_NOT_FOUND) {
      if (!is_meant_as_save(save)) return true;
      if (save.save.is_folder) checked.settled = abandoned(printable(save.save.address));
    }
    chain.accept(checked);
    if (save.kind == WatchedSave::Kind::numbered && is_good) main_family_ = save.family;
    return report(save, checked, is_being_deleted);
  }

  // Not a link whose save was deleted, or a folder of samples.
  [[nodiscard]] bool is_meant_as_save(const WatchedSave& save) const {
    const auto is_a_loaders = [&](const auto& file) {
      return session_.file_types().is(last_segment(file.first), ~std::uint32_t{0});
    };
    if (save.kind == WatchedSave::Kind::replaced)
      return save.save.is_folder && std::ranges::any_of(save.files, is_a_loaders);
    return !save.save.is_folder || save.files.empty() || std::ranges::any_of(save.files, is_a_loaders);
  }

  bool report(WatchedSave& save, Checked& checked, bool is_being_deleted) {
    const std::string name = printable(save.save.address);
    // A seal beside last.ckpt would fail the next one.
    const bool is_to_seal = session_.flags().flag("seal") && checked.settled.verdict == LENS_VERDICT_PASS &&
                            save.kind != WatchedSave::Kind::replaced && !is_being_deleted;
    std::string seal;
    if (is_to_seal) {
      seal = checked.input->seal();
      if (!seal.empty()) save.seal = seal;
      const Settled sealed = checked.input->settle();
      const Clock::time_point last_change = save.changed_at;
      const bool is_deleted =
          seal.empty() && sealed.failure != LENS_OK && !folder_.look_at(save) && save.changed_at > last_change;
      if (!is_deleted) checked.settled = sealed;
    }
    const Settled& settled = checked.settled;
    save.judged_files = save.files;
    save.is_beyond_repair = settled.verdict == LENS_VERDICT_FAIL && checked.wait <= Wait::next_look;
    if (std::exchange(save.verdict, settled.verdict) == settled.verdict) return true;
    const bool is_first_of_its_kind = ++tally_.verdicts.at(settled.verdict) == 1;
    if (settled.verdict == LENS_VERDICT_PASS) {
      if (tally_.first_failed.empty() && save.kind != WatchedSave::Kind::companion) tally_.last_passed = name;
    } else {
      if (tally_.first_failed.empty()) tally_.first_failed = name;
      const std::uint64_t count = tally_.verdicts[LENS_VERDICT_FAIL] + tally_.verdicts[LENS_VERDICT_INCOMPLETE];
      if (count <= max_reported || is_first_of_its_kind) add_to_report(checked);
    }
    alerts_.tell(name, checked, !seal.empty());
    return settled.exit_code == 0 || keeps_going_;
  }

  void add_to_report(Checked& checked) const {
    const Settled& settled = checked.settled;
    if (checked.input && checked.input->settle().verdict == settled.verdict) return checked.input->keep();
    settled.verdict == LENS_VERDICT_FAIL ? session_.fail()
                                         : session_.add_failure(Error(settled.failure, settled.summary));
  }

  const Session& session_;
  std::string name_;
  Seconds interval_;
  Seconds idle_;
  bool keeps_going_;
  Alerts alerts_;
  RunFolder folder_;
  std::map<std::string, Chain> chains_;  // by family
  std::string main_family_;
  WatchTally tally_;
  std::string noted_;  // the save that the user was told is being waited for
  bool has_been_listed_ = false;
  bool is_faulty_ = false;
};

}  // namespace

WatchTally watch(const Session& session, const std::string& run) { return Watcher(session, run).run(); }

}  // namespace lens::drift
