// Hands out the slabs of a list of tensors, in order, to any number of workers.
#pragma once

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>

#include "support/basics.hpp"

namespace lens::core {

// A job's slabs are known only once a worker has opened it, which can take a read. Meanwhile the other workers open
// later jobs; after that they help with the earliest job that has slabs left.
template <class Job>
class WorkQueue {
 public:
  struct Task {
    enum class Kind { open, slab, stop };

    Kind kind;
    std::uint64_t index = 0;  // of the job to open, or of the slab
    std::shared_ptr<Job> job = {};
  };

  explicit WorkQueue(std::size_t job_count) : job_count_(job_count) {}

  Task next() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return abandoned_ || !shared_.empty() || next_job_ < job_count_ || opening_ == 0; });
    if (abandoned_) return {Task::Kind::stop};
    if (!shared_.empty()) {
      Shared& earliest = shared_.front();
      Task task{Task::Kind::slab, earliest.next_slab++, earliest.job};
      if (earliest.next_slab == earliest.slab_count) shared_.pop_front();
      return task;
    }
    if (next_job_ == job_count_) return {Task::Kind::stop};
    ++opening_;
    return {Task::Kind::open, next_job_++};
  }

  // Ends an `open` task. Slabs from `first_shared` on are offered to everyone.
  void opened(std::shared_ptr<Job> job, std::uint64_t first_shared, std::uint64_t slab_count) {
    {
      const std::lock_guard lock(mutex_);
      --opening_;
      if (first_shared < slab_count) shared_.push_back({std::move(job), first_shared, slab_count});
    }
    changed_.notify_all();
  }

  void abandon() {
    {
      const std::lock_guard lock(mutex_);
      abandoned_ = true;
    }
    changed_.notify_all();
  }

 private:
  struct Shared {
    std::shared_ptr<Job> job;
    std::uint64_t next_slab;
    std::uint64_t slab_count;
  };

  std::size_t job_count_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Shared> shared_;
  std::size_t next_job_ = 0;
  std::size_t opening_ = 0;
  bool abandoned_ = false;
};

}  // namespace lens::core
