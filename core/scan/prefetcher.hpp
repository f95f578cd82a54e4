// Keeps a disk busy while the workers compute, by telling the transports of local files what will be read next.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <thread>

#include "io/fetch_plan.hpp"
#include "scan/worker.hpp"

namespace lens::core {

// It holds no data, so a plan that turns out wrong costs only time. Time is counted in bytes scanned, as by `bytes_of`.
class Prefetcher {
 public:
  // How far it runs ahead of the slabs that are being read.
  static constexpr std::uint64_t lead_bytes = 128 << 20;

  Prefetcher(const Pass& pass, std::uint64_t total_bytes, unsigned workers);
  Prefetcher(const Prefetcher&) = delete;
  Prefetcher& operator=(const Prefetcher&) = delete;
  ~Prefetcher();

  // Safe on any thread.
  void advance(std::uint64_t bytes);

 private:
  void run();
  bool take_next(Chunk& chunk);
  void plan_more();

  const Pass& pass_;
  std::atomic<std::uint64_t> horizon_;  // what is needed before this time may be fetched

  std::mutex planning_;  // held by the one thread that plans or waits
  std::deque<Chunk> planned_;
  std::size_t next_work_ = 0;
  double planned_time_ = 0;

  std::mutex waking_;
  std::condition_variable moved_;
  std::atomic<bool> stopping_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace lens::core
