#include "scan/scan.hpp"

#include <atomic>

#include "catalog/validate.hpp"
#include "scan/block.hpp"
#include "scan/reading.hpp"
#include "scan/summarize.hpp"
#include "scan/work_queue.hpp"
#include "support/console.hpp"
#include "support/interrupt.hpp"
#include "support/parallel.hpp"

namespace lens::core {
namespace {

// One tensor on its way through the workers.
struct Job {
  Job(std::size_t index, const Tensor& of) : tensor(index), slabs(of.shape, of.element_count) {}

  std::size_t tensor;
  Slabs slabs;
  std::unique_ptr<TensorReader> reader;
  // Later slabs need not be read. Earlier ones are, so that the same failure is reported in every run.
  std::atomic<std::uint64_t> first_failed_slab = unknown;

  std::mutex mutex;
  std::uint64_t merged_slabs = 0;
  States merged;
  std::map<std::uint64_t, States> waiting;  // for the slabs before them
};

struct Shared {
  Checkpoint& checkpoint;
  const TensorInfos& infos;
  Reading& reading;
  WorkQueue<Job> queue;
  Progress progress;
};

class Worker {
 public:
  Worker(Shared& shared, const AnalyzerSet& analyzers) : shared_(shared), instances_(analyzers) {}

  // Returns its tallies.
  std::vector<std::string> run() {
    using Kind = WorkQueue<Job>::Task::Kind;
    for (auto task = shared_.queue.next(); task.kind != Kind::stop; task = shared_.queue.next()) {
      throw_if_interrupted();
      if (task.kind == Kind::open) {
        open(shared_.reading.order()[task.index]);
      } else {
        run_slab(*task.job, task.index);
      }
    }
    return instances_.export_tallies();
  }

 private:
  void open(std::size_t tensor) {
    const auto job = std::make_shared<Job>(tensor, shared_.checkpoint.tensors[tensor]);
    try {
      job->reader = shared_.reading.open(tensor);
    } catch (const Error& error) {
      shared_.reading.fail(tensor, 0, error);
      shared_.queue.opened(nullptr, 0, 0);
      shared_.progress.advance(shared_.checkpoint.tensors[tensor].stored_bytes());
      return shared_.reading.finish(tensor, space_);
    }
    const std::uint64_t own_slabs = job->reader->is_sequential() ? job->slabs.count() : 1;
    shared_.queue.opened(job, own_slabs, job->slabs.count());
    for (std::uint64_t slab = 0; slab < own_slabs; ++slab) run_slab(*job, slab);
  }

  void run_slab(Job& job, std::uint64_t index) {
    const lens_tensor_info* info = shared_.infos[job.tensor];
    const Range slab = job.slabs.slab(index);
    States states;
    if (index < job.first_failed_slab) {
      states = instances_.begin_slab(info);
      try {
        feed_blocks(job, slab, states);
      } catch (const Error& error) {
        shared_.reading.fail(job.tensor, index, error);
        const std::lock_guard lock(job.mutex);
        job.first_failed_slab = std::min<std::uint64_t>(job.first_failed_slab, index);
      }
      instances_.end_slab(states, info);
      space_.crc.flush();
    }
    const Tensor& tensor = shared_.checkpoint.tensors[job.tensor];
    shared_.progress.advance(slab.count * tensor.unit_bytes() / tensor.values_per_unit());
    if (merge(job, index, std::move(states))) finish(job);
  }

  void feed_blocks(const Job& job, Range slab, States& states) {
    const lens_tensor_info* info = shared_.infos[job.tensor];
    const std::byte* whole = job.reader->is_linear() ? nullptr : job.reader->read(slab, space_);
    for (std::uint64_t first = slab.first; first < slab.end();) {
      const Range block = job.slabs.block_at(first, slab);
      const std::byte* data =
          whole != nullptr ? whole + (first - slab.first) * traits(info->dtype).bytes : job.reader->read(block, space_);
      instances_.update(states, block_.point_at(info, block, data));
      first = block.end();
    }
  }

  // Returns whether that completed the tensor.
  bool merge(Job& job, std::uint64_t index, States states) {
    const std::lock_guard lock(job.mutex);
    job.waiting.emplace(index, std::move(states));
    while (auto next = job.waiting.extract(job.merged_slabs)) {
      if (job.merged_slabs++ == 0) {
        job.merged = std::move(next.mapped());
      } else if (job.first_failed_slab == unknown) {
        instances_.merge(job.merged, next.mapped());
      }
    }
    return job.merged_slabs == job.slabs.count();
  }

  void finish(Job& job) {
    if (job.first_failed_slab == unknown) {
      shared_.checkpoint.tensors[job.tensor].metrics = instances_.finish_tensor(job.merged, shared_.infos[job.tensor]);
    }
    shared_.reading.finish(job.tensor, space_);
  }

  Shared& shared_;
  Instances instances_;
  ReadSpace space_;
  Block block_;
};

// Throws, because what was read may be a mix of two versions, and then no finding can be trusted either.
void check_files_unchanged(const Checkpoint& checkpoint) {
  for (const FileSource* file : checkpoint.open->targets.open_files()) file->check_unchanged();
}

}  // namespace

void scan(Checkpoint& checkpoint, const AnalyzerSet& analyzers, unsigned workers) {
  const TensorInfos infos(checkpoint.tensors);
  Instances overall(analyzers);
  {
    Reading reading(checkpoint, in_file_order(checkpoint.tensors), workers, fetch_budget_bytes);
    Shared shared{checkpoint, infos, reading, WorkQueue<Job>(reading.order().size()), Progress(reading.total_bytes())};
    // A worker costs more to start than a little data takes to scan.
    const std::uint64_t useful_workers = 1 + reading.total_bytes() / (1 << 20) + reading.order().size() / 64;
    workers = static_cast<unsigned>(std::min<std::uint64_t>(workers, useful_workers));
    std::mutex overall_mutex;
    parallel_for(workers, workers, [&](std::size_t) {
      try {
        const std::vector<std::string> tallies = Worker(shared, analyzers).run();
        const std::lock_guard lock(overall_mutex);
        overall.import_tallies(tallies);
      } catch (...) {
        shared.queue.abandon();
        throw;
      }
    });
    reading.conclude();
  }
  check_files_unchanged(checkpoint);
  summarize(checkpoint, infos, analyzers, overall);
}

void scan_headers(Checkpoint& checkpoint, const AnalyzerSet& analyzers, unsigned workers) {
  // Headers that lie between the data cost a round trip each on a remote store, so only local ones are checked.
  std::vector<std::optional<StorageError>> failures(checkpoint.tensors.size());
  parallel_for(failures.size(), workers, [&](std::size_t i) {
    const Tensor& tensor = checkpoint.tensors[i];
    if (!tensor.selected || tensor.state != TensorState::stored) return;
    for (const Piece& piece : tensor.pieces) {
      if (!piece.storage->is_deferred() || piece.storage->declared().source->is_remote()) continue;
      try {
        piece.storage->exact().source->rest();
        check_piece_bounds(tensor, piece);
      } catch (const Error& error) {
        failures[i].emplace(error, piece.storage);
        return;
      }
    }
  });
  FindingGroups findings(checkpoint.findings);
  for (std::size_t i = 0; i < failures.size(); ++i) {
    if (failures[i])
      record_unreadable(checkpoint, checkpoint.tensors[i], *failures[i], failures[i]->storage(), findings);
  }
  check_files_unchanged(checkpoint);
  Instances overall(analyzers);
  summarize(checkpoint, TensorInfos(checkpoint.tensors), analyzers, overall);
}

}  // namespace lens::core
