#include "scan/scan.hpp"

#include "catalog/validate.hpp"
#include "scan/summarize.hpp"
#include "scan/worker.hpp"
#include "support/parallel.hpp"

namespace lens::core {
namespace {

// Plans a pass in which no tensor is read twice for no reason.
class Planner {
 public:
  Planner(const ScanSide& base, const ScanSide& other) : sides_{&base, &other} {
    for (const std::size_t side : {0, 1}) {
      const std::vector<Tensor>& tensors = sides_[side]->checkpoint.tensors;
      awaits_analysis_[side].resize(sides_[side]->analyzers != nullptr ? tensors.size() : 0);
      for (std::size_t i = 0; i < awaits_analysis_[side].size(); ++i) {
        awaits_analysis_[side][i] = tensors[i].selected && tensors[i].is_readable() && !tensors[i].is_alias();
      }
    }
  }

  void add(PairScan& pair) {
    Work work{.pair = &pair};
    for (const std::size_t side : {0, 1}) {
      if (pair.tensors[side] == no_tensor) continue;
      const Checkpoint& checkpoint = sides_[side]->checkpoint;
      if (!checkpoint.is_readable(pair.tensors[side])) return;
      work.tensors[side] = checkpoint.untied(pair.tensors[side]);
    }
    const auto [first, is_new] = pair_by_content_.try_emplace({work.tensors, pair.argument}, &pair);
    is_new ? add(work) : void(repeats_.emplace_back(&pair, first->second));
  }

  std::vector<Work> in_file_order() {
    for (const std::size_t side : {0, 1}) {
      for (std::size_t i = 0; i < awaits_analysis_[side].size(); ++i) {
        if (awaits_analysis_[side][i]) add(Work{{side == 0 ? i : no_tensor, side == 1 ? i : no_tensor}});
      }
    }
    std::vector<std::pair<FilePlace, std::size_t>> places;
    for (Work& work : work_) {
      const auto stream_on = [&](std::size_t side) {
        return work.tensors[side] != no_tensor ? stream_of(sides_[side]->checkpoint, work.tensors[side]) : nullptr;
      };
      // A stream can be read in its own order only, so that side leads.
      const std::size_t side = work.tensors[0] == no_tensor || (stream_on(0) == nullptr && stream_on(1) != nullptr);
      work.stream = stream_on(side);
      places.emplace_back(file_place(sides_[side]->checkpoint, work.tensors[side]), places.size());
    }
    std::sort(places.begin(), places.end());
    std::vector<Work> sorted;
    for (const auto& place : places) sorted.push_back(work_[place.second]);
    return sorted;
  }

  // Pairs of tied tensors were compared once.
  void copy_to_repeats() const {
    for (const auto& [repeat, first] : repeats_) {
      repeat->was_compared = first->was_compared;
      repeat->results = first->results;
    }
  }

 private:
  void add(Work work) {
    for (const std::size_t side : {0, 1}) {
      if (work.tensors[side] >= awaits_analysis_[side].size()) continue;
      work.is_analyzed[side] = awaits_analysis_[side][work.tensors[side]];
      awaits_analysis_[side][work.tensors[side]] = false;
    }
    work_.push_back(work);
  }

  std::array<const ScanSide*, 2> sides_;
  std::array<std::vector<bool>, 2> awaits_analysis_;
  std::vector<Work> work_;
  std::map<std::pair<std::array<std::size_t, 2>, std::string_view>, const PairScan*> pair_by_content_;
  std::vector<std::pair<PairScan*, const PairScan*>> repeats_;
};

void read_all(const ScanSide& base, const ScanSide& other, const AnalyzerSet& pair_analyzers,
              const std::vector<Work>& work, unsigned workers, std::array<Instances*, 2> overall) {
  const bool is_one_checkpoint = &base.checkpoint == &other.checkpoint;
  std::array<std::vector<std::size_t>, 2> orders;
  for (const Work& item : work) {
    for (const std::size_t side : {0, 1}) {
      if (item.tensors[side] != no_tensor) orders[is_one_checkpoint ? 0 : side].push_back(item.tensors[side]);
    }
  }
  const std::uint64_t budget = fetch_budget_bytes / (is_one_checkpoint ? 1 : 2);
  Reading first(base.checkpoint, orders[0], workers, budget);
  std::optional<Reading> second;
  if (!is_one_checkpoint) second.emplace(other.checkpoint, orders[1], workers, budget);
  run_pass({{&base.checkpoint, &other.checkpoint},
            {&first, second ? &*second : &first},
            {base.analyzers, other.analyzers, &pair_analyzers},
            work},
           workers, overall);
  first.conclude();
  if (second) second->conclude();
}

// Throws, because what was read may be a mix of two versions, and then no finding can be trusted either.
void check_files_unchanged(const Checkpoint& checkpoint) {
  for (const FileSource* file : checkpoint.open->targets.open_files()) file->check_unchanged();
}

}  // namespace

void scan_pairs(const ScanSide& base, const ScanSide& other, const AnalyzerSet& pair_analyzers,
                std::vector<PairScan>& pairs, unsigned workers) {
  Planner planner(base, other);
  for (PairScan& pair : pairs) planner.add(pair);
  std::optional<Instances> of_base;
  std::optional<Instances> of_other;
  read_all(base, other, pair_analyzers, planner.in_file_order(), workers,
           {base.analyzers != nullptr ? &of_base.emplace(*base.analyzers) : nullptr,
            other.analyzers != nullptr ? &of_other.emplace(*other.analyzers) : nullptr});
  planner.copy_to_repeats();
  check_files_unchanged(base.checkpoint);
  if (&other.checkpoint != &base.checkpoint) check_files_unchanged(other.checkpoint);
  if (of_base) summarize(base.checkpoint, *base.analyzers, *of_base);
  if (of_other) summarize(other.checkpoint, *other.analyzers, *of_other);
}

void scan(Checkpoint& checkpoint, const AnalyzerSet& analyzers, unsigned workers) {
  std::vector<PairScan> no_pairs;
  scan_pairs({checkpoint, &analyzers}, {checkpoint, nullptr}, AnalyzerSet(std::vector<AnalyzerChoice>()), no_pairs,
             workers);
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
  summarize(checkpoint, analyzers, overall);
}

}  // namespace lens::core
