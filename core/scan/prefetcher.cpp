#include "scan/prefetcher.hpp"

#include "io/file_source.hpp"
#include "scan/needs.hpp"
#include "support/parallel.hpp"

namespace lens::core {
namespace {

constexpr std::size_t prefetch_threads = 4;
// Work is planned, and the threads are woken, once for this much.
constexpr std::uint64_t stride_bytes = Prefetcher::lead_bytes / 4;
// Shorter runs break up the kernel's own reading ahead.
constexpr std::uint64_t run_bytes = 16 << 20;
constexpr std::uint64_t usual_slab_bytes = LENS_MAX_SLAB_ELEMENTS * sizeof(float);

// Work that views a small part of a range, such as one tensor of a compressed stream, is left to the kernel.
void add_work_needs(const Pass& pass, const Work& work, double start, double duration, std::vector<Need>& needs) {
  constexpr double envelope_bytes = 8 << 10;
  const std::size_t first = needs.size();
  for (const std::size_t side : {0, 1}) {
    if (work.tensors[side] == no_tensor) continue;
    const Checkpoint& checkpoint = *pass.checkpoints[side];
    for (const std::size_t root : checkpoint.roots_of(work.tensors[side]))
      add_local_needs(checkpoint.tensors[root], start, duration, needs);
  }
  double bytes = 0;
  for (const Need& need : std::span(needs).subspan(first))
    bytes += static_cast<double>(need.range.length) - envelope_bytes;
  if (bytes > 1.5 * duration) needs.resize(first);
}

}  // namespace

Prefetcher::Prefetcher(const Pass& pass, std::uint64_t total_bytes, unsigned workers)
    : pass_(pass), horizon_(lead_bytes + workers * usual_slab_bytes) {
  if (total_bytes > run_bytes) threads_ = start_threads(prefetch_threads, [this] { run(); });
}

Prefetcher::~Prefetcher() {
  {
    const std::lock_guard lock(waking_);
    stopping_ = true;
  }
  moved_.notify_one();
  threads_.clear();
}

void Prefetcher::advance(std::uint64_t bytes) {
  const std::uint64_t before = horizon_.fetch_add(bytes);
  if (before / stride_bytes == (before + bytes) / stride_bytes) return;
  const std::lock_guard lock(waking_);
  moved_.notify_one();
}

void Prefetcher::run() {
  try {
    for (Chunk chunk{}; take_next(chunk);) chunk.file->prefetch(chunk.offset, chunk.size());
  } catch (const std::exception&) {
    // Whatever cannot be planned, the workers report.
  }
}

bool Prefetcher::take_next(Chunk& chunk) {
  const std::lock_guard turn(planning_);
  while (planned_.empty() && next_work_ < pass_.work.size() && !stopping_) plan_more();
  if (planned_.empty()) return false;
  std::unique_lock lock(waking_);
  moved_.wait(lock, [&] { return stopping_ || planned_.front().first_time <= static_cast<double>(horizon_); });
  chunk = std::move(planned_.front());
  planned_.pop_front();
  return !stopping_;
}

void Prefetcher::plan_more() {
  std::vector<Need> needs;
  for (const double end = planned_time_ + stride_bytes; planned_time_ < end && next_work_ < pass_.work.size();) {
    const Work& work = pass_.work[next_work_++];
    const auto duration = static_cast<double>(work.bytes);
    add_work_needs(pass_, work, std::exchange(planned_time_, planned_time_ + duration), duration, needs);
  }
  std::ranges::move(plan_chunks(std::move(needs), lead_bytes / 3.0, run_bytes), std::back_inserter(planned_));
}

}  // namespace lens::core
