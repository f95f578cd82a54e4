#include "support/parallel.hpp"

#include <sched.h>

#include <atomic>
#include <fstream>
#include <mutex>

#include "support/basics.hpp"
#include "support/monitor.hpp"

namespace lens::core {
namespace {

// 0 if there is none. An unlimited quota reads "max" in version 2 of cgroups, and -1 in version 1.
std::uint64_t cgroup_cpu_quota() {
  long long quota = 0;
  long long period = 0;
  if (!(std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period)) {
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_quota_us") >> quota;
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? divide_up(quota, period) : 0;
}

}  // namespace

unsigned available_cpus() {
  cpu_set_t mask;
  std::uint64_t cpus =
      sched_getaffinity(0, sizeof mask, &mask) == 0 ? CPU_COUNT(&mask) : std::thread::hardware_concurrency();
  if (const std::uint64_t quota = cgroup_cpu_quota(); quota > 0) cpus = std::min(cpus, quota);
  return std::max(1U, static_cast<unsigned>(cpus));
}

std::vector<std::jthread> start_threads(std::size_t count, const std::function<void()>& body) {
  std::vector<std::jthread> threads;
  try {
    while (threads.size() < count) threads.emplace_back(with_current_monitor(body));
  } catch (const std::exception&) {
    // The system allows no more.
  }
  return threads;
}

void parallel_for(std::size_t count, unsigned threads, const std::function<void(std::size_t)>& job) {
  std::atomic<std::size_t> next = 0;
  std::mutex mutex;
  std::size_t failed_index = count;
  std::exception_ptr failure;
  const auto work = [&] {
    for (std::size_t index = next++; index < count; index = next++) {
      try {
        job(index);
      } catch (...) {
        next = count;
        const std::lock_guard lock(mutex);
        if (index < failed_index) {
          failed_index = index;
          failure = std::current_exception();
        }
      }
    }
  };
  std::vector<std::jthread> helpers =
      start_threads(std::max<std::size_t>(1, std::min<std::size_t>(threads, count)) - 1, work);
  work();
  helpers.clear();
  if (failure) std::rethrow_exception(failure);
}

unsigned threads_for(std::size_t tensor_count, unsigned workers) {
  return static_cast<unsigned>(std::clamp<std::size_t>(tensor_count / tensors_per_thread, 1, std::max(workers, 1U)));
}

}  // namespace lens::core
