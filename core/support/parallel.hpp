#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <thread>
#include <vector>

namespace lens::core {

// The CPUs that this process may use: its affinity mask, capped by its container's quota.
unsigned available_cpus();

// Starts as many of them as the system allows, with the current monitor. So the caller must be able to do without.
std::vector<std::jthread> start_threads(std::size_t count, const std::function<void()>& body);

// Runs `job` for 0..count on up to `threads` threads, the caller's among them. After a failure no further job starts,
// and the failure of the lowest index is thrown, so that the message does not depend on timing.
void parallel_for(std::size_t count, unsigned threads, const std::function<void(std::size_t)>& job);

inline constexpr std::size_t tensors_per_thread = 1024;

// How many of the workers are worth starting for a pass that does a little for each of so many tensors.
unsigned threads_for(std::size_t tensor_count, unsigned workers);

// Such a pass, as `job(index)`.
template <class Job>
void parallel_for_tensors(std::size_t count, unsigned workers, Job job) {
  parallel_for(
      (count + tensors_per_thread - 1) / tensors_per_thread, threads_for(count, workers), [&](std::size_t share) {
        for (std::size_t i = share * tensors_per_thread; i < std::min(count, (share + 1) * tensors_per_thread); ++i)
          job(i);
      });
}

// Those for which `is_wanted(index)`, in ascending order.
template <class Test>
std::vector<std::size_t> indexes_where(std::size_t count, unsigned workers, Test is_wanted) {
  std::vector<char> marks(count);
  parallel_for_tensors(count, workers, [&](std::size_t i) { marks[i] = is_wanted(i); });
  std::vector<std::size_t> indexes;
  for (std::size_t i = 0; i < count; ++i) {
    if (marks[i] != 0) indexes.push_back(i);
  }
  return indexes;
}

}  // namespace lens::core
