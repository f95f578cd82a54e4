// The saves of a run that is going on, and when each last changed.
#pragma once

#include <chrono>
#include <map>

#include "lib/saves/saves.hpp"

namespace lens::drift {

using Clock = std::chrono::steady_clock;

// What has to happen before a save is judged, since it may still be being written.
enum class Wait {
  nothing,
  next_look,  // it looks whole, but has no file that says so
  quiet,      // what is wrong with it could also be the mark of a writer that is not done
  newer_save  // it looks cut
};

struct WatchedSave {
  enum class Kind {
    numbered,
    replaced,   // "last.ckpt", "best.pt": the next save takes the same name
    companion,  // "optimizer_500.pt", which is checked and not compared
    staged      // "tmp-checkpoint-500", which gets another name once it is whole
  };
  using Files = std::map<std::string, std::pair<std::uint64_t, std::string>>;  // sizes and versions, by path

  Save save;
  Kind kind = Kind::numbered;
  std::string family = {};
  Files files = {};
  Clock::time_point begun_at = {};  // when it appeared, or began to be written anew
  Clock::time_point changed_at = {};
  Clock::time_point seen_at = {};
  bool is_pending = true;
  bool has_shrunk = false;  // its last change was that files went, as when it is being deleted

  // The rest belongs to the watch. A change resets `wait`, and one to `judged_files` resets `verdict`.
  std::optional<Wait> wait = {};
  std::optional<std::uint32_t> verdict = {};
  Files judged_files = {};
  bool is_beyond_repair = false;  // it has failed, and not for lack of a file
  std::string seal = {};          // that the watch wrote
  unsigned fault_count = 0;
  Clock::time_point retry_at = {};
};

class RunFolder {
 public:
  RunFolder(const Session& session, std::string address) : session_(session), address_(std::move(address)) {}

  // Lists it again. Returns the saves that are gone, and throws if it cannot be listed.
  std::vector<WatchedSave> look();
  // Lists one save again. Returns whether anything in it was added or written to.
  bool look_at(WatchedSave& save);

  // Within a family, the oldest comes first.
  [[nodiscard]] const std::vector<WatchedSave*>& saves() const { return in_order_; }
  [[nodiscard]] const WatchedSave* find(const std::string& address) const;
  [[nodiscard]] Clock::time_point changed_at() const { return changed_at_; }

 private:
  std::vector<WatchedSave> saves_in(const SaveFolder& folder);
  void add_files(const std::string& address, const std::string& path, WatchedSave::Files& files) const;
  bool update(WatchedSave& save, WatchedSave::Files files);

  const Session& session_;
  std::string address_;
  std::map<std::string, WatchedSave> saves_;  // by address
  std::vector<WatchedSave*> in_order_;
  Clock::time_point changed_at_ = Clock::now();
  Clock::time_point now_;  // of the latest look
  std::size_t look_count_ = 0;
  bool has_noted_others_ = false;
};

}  // namespace lens::drift
