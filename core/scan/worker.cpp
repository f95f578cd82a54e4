#include "scan/worker.hpp"

#include <atomic>

#include "plugins/tensor_infos.hpp"
#include "scan/batches.hpp"
#include "scan/block.hpp"
#include "scan/prefetcher.hpp"
#include "scan/work_queue.hpp"
#include "support/monitor.hpp"
#include "support/parallel.hpp"

namespace lens::core {
namespace {

constexpr std::array<std::size_t, 2> sides{0, 1};

// One piece of work on its way through the workers.
struct Job {
  Job(const Work& of, const Tensor& either) : work(of), slabs(either.shape, either.element_count) {}

  [[nodiscard]] bool has(std::size_t side) const { return work.tensors[side] != no_tensor; }
  [[nodiscard]] bool is_sound(std::size_t side, std::uint64_t slab) const { return slab < first_failed_slab[side]; }

  // Whether a set of analyzers is to see this slab. A side that fails stops the pair, but not the other side.
  [[nodiscard]] bool feeds(std::size_t stream, std::uint64_t slab) const {
    if (stream == pair_stream) return work.pair != nullptr && is_sound(0, slab) && is_sound(1, slab);
    return work.is_analyzed[stream] && is_sound(stream, slab);
  }
  [[nodiscard]] bool feeds_to_the_end(std::size_t stream) const { return feeds(stream, slabs.count() - 1); }

  const Work& work;
  Slabs slabs;
  PerStream<lens_tensor_info> infos{};
  std::array<std::shared_ptr<const Reader>, 2> readers;
  bool is_sequential = false;
  // Later slabs need not be read. Earlier ones are, so that the same failure is reported in every run.
  std::array<std::atomic<std::uint64_t>, 2> first_failed_slab{unknown, unknown};

  std::mutex mutex;
  std::map<std::uint64_t, PerStream<States>> waiting;  // for the slabs before them

  std::mutex merging;
  std::uint64_t merged_slabs = 0;
  PerStream<States> merged;
};

class Worker {
 public:
  Worker(const Pass& pass, const std::vector<Batch>& batches, WorkQueue<Job>& queue, Progress& progress,
         Prefetcher& prefetcher)
      : pass_(pass), batches_(batches), queue_(queue), progress_(progress), prefetcher_(prefetcher) {
    for (std::size_t stream = 0; stream < instances_.size(); ++stream) {
      if (pass.analyzers[stream] != nullptr) instances_[stream].emplace(*pass.analyzers[stream]);
    }
  }

  void run() {
    using Kind = WorkQueue<Job>::Task::Kind;
    for (auto task = queue_.next(); task.kind != Kind::stop; task = queue_.next()) {
      throw_if_cancelled();
      task.kind == Kind::open ? run_batch(batches_[task.index]) : run_slab(*task.job, task.index);
      report_progress();
    }
  }

  std::vector<std::string> tallies(std::size_t side) { return instances_[side]->export_tallies(); }

 private:
  void run_batch(Batch batch) {
    if (batch.size() == 1) {
      const std::shared_ptr<Job> job = open(batch.front());
      const std::uint64_t own_slabs = job->is_sequential ? job->slabs.count() : 1;
      queue_.opened(job, own_slabs, job->slabs.count());
      return run_first_slabs(*job, own_slabs);
    }
    queue_.opened(nullptr, 0, 0);
    if (Source* stream = batch.front().stream) {
      // Between two tensors the decoder would be freed, and would start over.
      stream->hold();
      run_alone(batch);
      return stream->release();
    }
    for (Batch some; !batch.empty(); batch = batch.subspan(some.size())) {
      some = next_to_preload(batch);
      for (const std::size_t side : sides) preload(*pass_.checkpoints[side], some, side, spaces_[side]);
      run_alone(some);
    }
  }

  void run_alone(Batch batch) {
    for (const Work& work : batch) {
      const std::shared_ptr<Job> job = open(work);
      run_first_slabs(*job, job->slabs.count());
    }
  }

  std::shared_ptr<Job> open(const Work& work) {
    const std::size_t first = work.tensors[0] != no_tensor ? 0 : 1;
    auto job = std::make_shared<Job>(work, pass_.checkpoints[first]->at(work.tensors[first]));
    for (const std::size_t side : sides) {
      if (!job->has(side)) continue;
      job->infos[side] = info_of(pass_.checkpoints[side]->at(work.tensors[side]), work.tensors[side]);
      attempt(*job, side, 0, [&] { job->readers[side] = pass_.readings[side]->open(work.tensors[side]); });
      if (job->readers[side] && job->readers[side]->is_sequential()) job->is_sequential = true;
    }
    if (!job->readers[0] && !job->readers[1]) job->is_sequential = true;  // nothing to share
    if (work.pair != nullptr) {
      job->infos[pair_stream] = job->infos[first];
      job->infos[pair_stream].other = &job->infos[job->has(1) ? 1 : 0];
      job->infos[pair_stream].argument = to_c(work.pair->argument);
    }
    return job;
  }

  void run_first_slabs(Job& job, std::uint64_t count) {
    if (!job.readers[0] && !job.readers[1]) {
      advance(job.work.bytes);
      return finish(job);
    }
    for (std::uint64_t slab = 0; slab < count; ++slab) {
      throw_if_cancelled();
      run_slab(job, slab);
    }
  }

  // The counters are shared, so small tensors are counted together.
  void advance(std::uint64_t bytes) {
    constexpr std::uint64_t most_unreported_bytes = 32 << 10;
    unreported_bytes_ += bytes;
    if (unreported_bytes_ > most_unreported_bytes) report_progress();
  }

  void report_progress() {
    if (unreported_bytes_ == 0) return;
    progress_.advance(unreported_bytes_);
    prefetcher_.advance(std::exchange(unreported_bytes_, 0));
  }

  template <class Action>
  void attempt(Job& job, std::size_t side, std::uint64_t slab, Action action) {
    try {
      action();
    } catch (const Error& error) {
      pass_.readings[side]->fail(job.work.tensors[side], slab, error);
      const std::lock_guard lock(job.mutex);
      job.first_failed_slab[side] = std::min<std::uint64_t>(job.first_failed_slab[side], slab);
    }
  }

  void run_slab(Job& job, std::uint64_t index) {
    const Range slab = job.slabs.slab(index);
    PerStream<States> states;
    for (std::size_t stream = 0; stream < states.size(); ++stream) {
      if (job.feeds(stream, index)) states[stream] = instances_[stream]->begin_slab(&job.infos[stream]);
    }
    feed_blocks(job, index, slab, states);
    for (std::size_t stream = 0; stream < states.size(); ++stream) {
      if (!states[stream].empty()) instances_[stream]->end_slab(states[stream], &job.infos[stream]);
    }
    for (ReadSpace& space : spaces_) space.flush();
    advance(bytes_of(pass_.checkpoints, job.work, slab.count));
    if (merge(job, index, std::move(states))) finish(job);
  }

  void feed_blocks(Job& job, std::uint64_t index, Range slab, PerStream<States>& states) {
    std::array<const std::byte*, 2> whole{};
    const auto read_block = [&](std::size_t side, Range block) {
      const Reader& reader = *job.readers[side];
      reader.expect(block, slab, spaces_[side]);
      if (reader.is_linear()) return reader.read(block, spaces_[side]);
      if (whole[side] == nullptr) whole[side] = reader.read(slab, spaces_[side]);
      return whole[side] + (block.first - slab.first) * traits(job.infos[side].dtype).bytes;
    };
    for (std::uint64_t first = slab.first; first < slab.end();) {
      const Range range = job.slabs.block_at(first, slab);
      std::array<const lens_block*, 2> blocks{};
      for (const std::size_t side : sides) {
        if (!job.has(side) || !job.is_sound(side, index)) continue;
        attempt(job, side, index,
                [&] { blocks[side] = blocks_[side].point_at(&job.infos[side], range, read_block(side, range)); });
        if (job.feeds(side, index)) instances_[side]->update(states[side], blocks[side]);
      }
      if (job.feeds(pair_stream, index)) {
        lens_block pair = *blocks[job.has(0) ? 0 : 1];
        pair.tensor = &job.infos[pair_stream];
        pair.other = blocks[job.has(1) ? 1 : 0];
        instances_[pair_stream]->update(states[pair_stream], &pair);
      }
      first = range.end();
    }
  }

  // Returns whether that completed the job. A worker that finds another one merging leaves its slab to that one, and
  // goes on reading, unless slabs pile up.
  bool merge(Job& job, std::uint64_t index, PerStream<States> states) {
    constexpr std::size_t most_waiting = 256;
    if (job.slabs.count() == 1) {
      job.merged = std::move(states);
      return true;
    }
    std::unique_lock lock(job.mutex);
    job.waiting.emplace(index, std::move(states));
    std::unique_lock turn(job.merging, std::try_to_lock);
    if (!turn.owns_lock()) {
      if (job.waiting.size() <= most_waiting) return false;
      lock.unlock();
      turn.lock();
      lock.lock();
    }
    bool is_complete = false;
    while (auto next = job.waiting.extract(job.merged_slabs)) {
      lock.unlock();
      merge_next(job, std::move(next.mapped()));
      is_complete = job.merged_slabs == job.slabs.count();
      lock.lock();
    }
    turn.unlock();  // before `lock`, so that no slab is left to a worker that has stopped looking
    return is_complete;
  }

  void merge_next(Job& job, PerStream<States> next) {
    for (std::size_t stream = 0; stream < next.size(); ++stream) {
      if (job.merged_slabs == 0) {
        job.merged[stream] = std::move(next[stream]);
      } else if (job.feeds_to_the_end(stream)) {
        instances_[stream]->merge(job.merged[stream], next[stream]);
      }
    }
    ++job.merged_slabs;
  }

  void finish(Job& job) {
    const auto results = [&](std::size_t stream) {
      const bool with_histograms = stream != pair_stream && pass_.checkpoints[stream]->keeps_histograms;
      return instances_[stream]->finish_tensor(job.merged[stream], &job.infos[stream], with_histograms);
    };
    if (job.feeds_to_the_end(pair_stream)) {
      job.work.pair->results = results(pair_stream);
      job.work.pair->was_compared = true;
    }
    for (const std::size_t side : sides) {
      if (job.feeds_to_the_end(side)) {
        Tensor& tensor = pass_.checkpoints[side]->at(job.work.tensors[side]);
        TensorResults own = results(side);
        if (!own.hash.empty() && pass_.checkpoints[side]->keeps_hashes) tensor.hash = std::move(own.hash);
        if (!pass_.analyzers[side]->only_hashes()) {
          pass_.checkpoints[side]->add_metrics(job.work.tensors[side], own.metrics);
          tensor.histograms = std::move(own.histograms);
        }
      }
      if (job.has(side)) pass_.readings[side]->finish(job.work.tensors[side], spaces_[side]);
    }
  }

  const Pass& pass_;
  const std::vector<Batch>& batches_;
  WorkQueue<Job>& queue_;
  Progress& progress_;
  Prefetcher& prefetcher_;
  PerStream<std::optional<Instances>> instances_;
  std::array<ReadSpace, 2> spaces_;
  std::array<Block, 2> blocks_;
  std::uint64_t unreported_bytes_ = 0;
};

}  // namespace

std::uint64_t bytes_of(const std::array<Checkpoint*, 2>& checkpoints, const Work& work, std::uint64_t elements) {
  std::uint64_t bytes = 0;
  for (const std::size_t side : sides) {
    if (work.tensors[side] == no_tensor) continue;
    const Tensor& tensor = checkpoints[side]->at(work.tensors[side]);
    bytes += std::min(elements, tensor.element_count) * tensor.unit_bytes() / tensor.values_per_unit();
  }
  return bytes;
}

Tallies run_pass(const Pass& pass, unsigned workers) {
  std::uint64_t total_bytes = 0;
  for (const Work& work : pass.work) total_bytes += work.bytes;
  // A worker costs more to start than a little data takes to scan.
  workers =
      static_cast<unsigned>(std::min<std::uint64_t>(workers, 1 + total_bytes / (1 << 20) + pass.work.size() / 64));
  const std::vector<Batch> batches = batches_of(pass.work);
  WorkQueue<Job> queue(batches.size());
  Progress progress(total_bytes);
  Prefetcher prefetcher(pass, total_bytes, workers);
  Tallies tallies;
  for (const std::size_t side : sides) tallies[side].resize(pass.analyzers[side] != nullptr ? workers : 0);
  parallel_for(workers, workers, [&](std::size_t index) {
    try {
      Worker worker(pass, batches, queue, progress, prefetcher);
      worker.run();
      for (const std::size_t side : sides) {
        if (!tallies[side].empty()) tallies[side][index] = worker.tallies(side);
      }
    } catch (...) {
      queue.abandon();
      throw;
    }
  });
  return tallies;
}

}  // namespace lens::core
