// Keeps many requests in flight ahead of a scan, on threads of its own and within a memory budget.
#pragma once

#include <condition_variable>
#include <map>
#include <set>
#include <thread>
#include <unordered_map>

#include "io/fetch_plan.hpp"

namespace lens::core {

// While it lives, reads of the planned files come through it. A plan that turns out wrong costs time, never
// correctness: what is not here is fetched when it is asked for. Safe on any thread.
class ReadAhead {
 public:
  // Each of `readers` may hold two chunks beyond the budget.
  ReadAhead(std::vector<Need> needs, std::uint64_t budget_bytes, unsigned readers);
  ReadAhead(const ReadAhead&) = delete;
  ReadAhead& operator=(const ReadAhead&) = delete;
  ~ReadAhead();

  // Reads a first part of the range, and returns its length.
  std::size_t read(FileSource& file, std::uint64_t offset, std::byte* out, std::size_t length);
  void finish(const void* owner);

 private:
  enum class State { planned, fetching, ready, gone };

  struct Slot {
    Chunk chunk;
    std::size_t live_shares;
    State state = State::planned;
    std::shared_ptr<std::byte> data = {};
    std::uint64_t last_read = 0;  // 0 if never
  };

  void fetch_in_order();
  void fetch(std::size_t index, std::unique_lock<std::mutex>& lock);
  void count_read(std::size_t index, std::uint64_t offset, std::uint64_t end);
  void drop_if_unneeded(std::size_t index);
  void drop(std::size_t index);
  void make_room(std::uint64_t bytes);

  std::uint64_t budget_bytes_;
  std::uint64_t ceiling_bytes_;
  std::vector<Slot> slots_;  // in the order of fetching
  std::map<FileSource*, std::map<std::uint64_t, std::size_t>> slot_by_end_;
  std::vector<std::pair<FileSource*, ReadAhead*>> outer_;  // which go on fetching, and take over again afterwards
  std::unordered_map<const void*, std::vector<std::size_t>> slots_by_owner_;

  std::mutex mutex_;
  std::condition_variable arrived_;
  std::condition_variable room_;
  std::set<std::size_t> ready_;
  std::size_t next_ = 0;
  std::uint64_t held_bytes_ = 0;
  std::uint64_t reads_ = 0;
  bool stopping_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace lens::core
