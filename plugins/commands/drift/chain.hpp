// Checks the saves of one family as they come, each against the one before. It keeps no more than a few steps.
#pragma once

#include <memory>
#include <set>

#include "metrics.hpp"
#include "moves.hpp"
#include "run_folder.hpp"

namespace lens::drift {

// An input that leaves the session with its last owner, unless it is kept for the report.
class OwnedInput : public Input {
 public:
  OwnedInput(const Session& session, const std::string& address) : Input(session.open(address)), session_(session) {}
  OwnedInput(const OwnedInput&) = delete;
  OwnedInput& operator=(const OwnedInput&) = delete;
  ~OwnedInput() {
    if (!is_kept_) session_.release(*this);
  }

  void keep() { is_kept_ = true; }

 private:
  const Session& session_;
  bool is_kept_ = false;
};

// What a chain knows of the saves so far.
struct History {
  Run run = {};  // its last few steps, and the interval that leads to the newest
  Paces paces = {};
  std::vector<bool> is_still = {};

  // The newest. It stays open, so that it can be compared even after the trainer has deleted it.
  Save save = {};
  bool is_replaced = false;
  std::shared_ptr<OwnedInput> input = {};
  std::unordered_map<std::uint64_t, std::size_t> track_of = {};

  std::set<std::string> files = {};        // of its weights and state, without their numbers
  std::set<std::string> usual_files = {};  // those that the next save should have too
};

struct Checked {
  std::unique_ptr<OwnedInput> input = {};  // null if it could not be opened
  Settled settled = {};
  Wait wait = Wait::nothing;
  std::optional<double> step = {};
  std::string base = {};  // the save that it was compared with
  std::optional<double> rel_l2 = {};
  bool is_base_lost = false;            // the save before it could no longer be read
  std::optional<History> history = {};  // with this save, if the next is to be compared with it
};

class Chain {
 public:
  explicit Chain(const Session& session) : session_(session) {}

  // From its headers alone.
  [[nodiscard]] Wait wait_for(const WatchedSave& save) const;
  // Nothing of this counts until it is accepted, since the save may turn out to have changed meanwhile.
  Checked check(const WatchedSave& save, const RunFolder& folder);
  void accept(Checked& checked);

 private:
  [[nodiscard]] Checked open(const WatchedSave& save) const;
  void conclude(Checked& checked, const WatchedSave& save) const;
  void move_on(History& history, const WatchedSave& save) const;
  bool reopen_base(const RunFolder& folder);
  [[nodiscard]] bool check_against(History history, const WatchedSave& save, Checked& checked) const;
  [[nodiscard]] std::set<std::string> kinds_of_files(const WatchedSave& save) const;

  const Session& session_;
  History history_;
};

}  // namespace lens::drift
