#include "scan/scan.hpp"

#include "catalog/validate.hpp"
#include "scan/shares.hpp"
#include "scan/summarize.hpp"
#include "scan/whole_pass.hpp"
#include "support/parallel.hpp"

namespace lens::core {
namespace {

// A quantized weight is analyzed if all its parts are. One with tied codes is the weight that they are tied to.
bool is_to_be_analyzed(const Checkpoint& checkpoint, std::size_t index) {
  const Tensor& tensor = checkpoint.at(index);
  if (!tensor.selected || tensor.is_alias() || !checkpoint.is_readable(index)) return false;
  if (!tensor.is_decoded()) return true;
  const std::vector<std::size_t>& parts = tensor.derivation->inputs;
  return !checkpoint.at(parts.front()).is_alias() &&
         std::ranges::all_of(parts, [&](std::size_t part) { return checkpoint.at(part).selected; });
}

// Plans a pass in which no tensor is read twice for no reason.
class Planner {
 public:
  Planner(const ScanSide& base, const ScanSide& other, unsigned workers) : sides_{&base, &other}, workers_(workers) {
    for (const std::size_t side : {0, 1}) {
      const Checkpoint& checkpoint = sides_[side]->checkpoint;
      const AnalyzerSet* analyzers = sides_[side]->analyzers;
      if (analyzers == nullptr) continue;
      const bool with_decoded = std::ranges::any_of(analyzers->analyzers(), &Analyzer::takes_decoded);
      awaits_analysis_[side].resize(with_decoded ? checkpoint.member_count() : checkpoint.tensors.size());
      parallel_for_tensors(awaits_analysis_[side].size(), workers, [&](std::size_t i) {
        const bool is_done = analyzers->only_hashes() && !checkpoint.at(i).hash->empty();
        awaits_analysis_[side][i] = !is_done && is_to_be_analyzed(checkpoint, i);
      });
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
    work_.reserve(work_.size() + std::ranges::count(awaits_analysis_[0], true) +
                  std::ranges::count(awaits_analysis_[1], true));
    for (const std::size_t side : {0, 1}) {
      for (std::size_t i = 0; i < awaits_analysis_[side].size(); ++i) {
        if (awaits_analysis_[side][i]) add(Work{{side == 0 ? i : no_tensor, side == 1 ? i : no_tensor}});
      }
    }
    std::vector<std::pair<FilePlace, std::size_t>> places(work_.size());
    parallel_for_tensors(work_.size(), workers_, [&](std::size_t i) { places[i] = {locate(work_[i]), i}; });
    if (std::ranges::is_sorted(places)) return std::move(work_);
    std::ranges::sort(places);
    std::vector<Work> sorted;
    sorted.reserve(places.size());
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
  // Also notes in the work what it reads.
  FilePlace locate(Work& work) const {
    const Checkpoints checkpoints{&sides_[0]->checkpoint, &sides_[1]->checkpoint};
    std::array<Source*, 2> streams{};
    for (const std::size_t side : {0, 1}) {
      if (work.tensors[side] == no_tensor) continue;
      streams[side] = stream_of(*checkpoints[side], work.tensors[side]);
      work.is_remote |= is_remote(*checkpoints[side], work.tensors[side]);
    }
    // A stream can be read in its own order only, so that side leads.
    const std::size_t side = work.tensors[0] == no_tensor || (streams[0] == nullptr && streams[1] != nullptr);
    work.stream = streams[side];
    work.bytes = bytes_of(checkpoints, work);
    // The parts of a quantized weight are read along with it, so that each is fetched once and soon let go.
    const std::size_t weight = work.pair == nullptr ? checkpoints[side]->at(work.tensors[side]).part_of : no_tensor;
    return file_place(*checkpoints[side], weight != no_tensor ? weight : work.tensors[side]);
  }

  void add(Work work) {
    for (const std::size_t side : {0, 1}) {
      if (work.tensors[side] >= awaits_analysis_[side].size()) continue;
      work.is_analyzed[side] = awaits_analysis_[side][work.tensors[side]];
      awaits_analysis_[side][work.tensors[side]] = false;
    }
    work_.push_back(work);
  }

  std::array<const ScanSide*, 2> sides_;
  unsigned workers_;
  std::array<std::vector<char>, 2> awaits_analysis_;
  std::vector<Work> work_;
  std::map<std::pair<std::array<std::size_t, 2>, std::string_view>, const PairScan*> pair_by_content_;
  std::vector<std::pair<PairScan*, const PairScan*>> repeats_;
};

// Throws, because what was read may be a mix of two versions, and then no finding can be trusted either.
void check_files_unchanged(const Checkpoint& checkpoint) {
  for (const FileSource* file : checkpoint.open->targets.open_files()) file->check_unchanged();
}

RankResults read_all(const Checkpoints& checkpoints, const PerStream<const AnalyzerSet*>& analyzers,
                     const std::vector<Work>& work, unsigned workers) {
  const bool is_one_checkpoint = checkpoints[0] == checkpoints[1];
  std::array<std::vector<std::size_t>, 2> orders;
  for (const Work& item : work) {
    for (const std::size_t side : {0, 1}) {
      if (item.tensors[side] != no_tensor) orders[is_one_checkpoint ? 0 : side].push_back(item.tensors[side]);
    }
  }
  const std::uint64_t budget = fetch_budget_bytes / (is_one_checkpoint ? 1 : 2);
  Reading first(*checkpoints[0], orders[0], workers, budget);
  std::optional<Reading> second;
  if (!is_one_checkpoint) second.emplace(*checkpoints[1], orders[1], workers, budget);
  Tallies tallies = run_pass({checkpoints, {&first, second ? &*second : &first}, analyzers, work}, workers);
  RankResults results{{first.conclude(), second ? second->conclude() : Outcome()}, std::move(tallies)};
  check_files_unchanged(*checkpoints[0]);
  if (second) check_files_unchanged(*checkpoints[1]);
  return results;
}

// This rank reads its share, and then has the results of all. `take` gets each rank's results.
void read_in_shares(const Checkpoints& checkpoints, const PerStream<const AnalyzerSet*>& analyzers,
                    const std::vector<Work>& work, const Workers& workers,
                    const std::function<void(RankResults)>& take) {
  const std::vector<std::size_t> share = share_of(checkpoints, work, workers.cluster);
  std::vector<Work> own_work;
  for (const std::size_t item : share) own_work.push_back(work[item]);
  RankResults own;
  std::string packed;
  const auto read_own = [&] {
    own = read_all(checkpoints, analyzers, own_work, workers.threads);
    // A rank that failed between the status and the results would leave the others waiting.
    packed = pack_results(checkpoints, work, share, own);
  };
  workers.cluster.together("what to read and measure", read_own, [&] { return describe_plan(work, analyzers); });
  workers.cluster.share(packed, [&](std::string_view bytes) { take(unpack_results(checkpoints, work, bytes)); });
  take(std::move(own));
}

}  // namespace

void scan_pairs(const ScanSide& base, const ScanSide& other, const AnalyzerSet& pair_analyzers,
                std::vector<PairScan>& pairs, const Workers& workers) {
  Planner planner(base, other, workers.threads);
  for (PairScan& pair : pairs) planner.add(pair);
  const Checkpoints checkpoints{&base.checkpoint, &other.checkpoint};
  const PerStream<const AnalyzerSet*> analyzers{base.analyzers, other.analyzers, &pair_analyzers};
  std::array<Outcome, 2> outcomes;
  std::array<std::optional<Instances>, 2> overall;
  for (const std::size_t side : {0, 1}) {
    if (analyzers[side] == nullptr) continue;
    overall[side].emplace(*analyzers[side]);
    checkpoints[side]->metrics.reserve(checkpoints[side]->member_count(), analyzers[side]->tensor_metrics().size());
  }
  const auto take = [&](RankResults results) {
    for (const std::size_t side : {0, 1}) {
      outcomes[side].add(std::move(results.outcomes[side]));
      for (const std::vector<std::string>& tallies : results.tallies[side])
        overall[side].value().import_tallies(tallies);
    }
  };
  if (workers.cluster.size() == 1) {
    take(read_all(checkpoints, analyzers, planner.in_file_order(), workers.threads));
  } else {
    read_in_shares(checkpoints, analyzers, planner.in_file_order(), workers, take);
  }
  planner.copy_to_repeats();
  trim_memory(base.checkpoint.tensors.size());
  record_outcome(base.checkpoint, outcomes[0], workers.threads);
  if (checkpoints[0] != checkpoints[1]) record_outcome(other.checkpoint, outcomes[1], workers.threads);
  for (const std::size_t side : {0, 1}) {
    std::optional<Instances>& instances = overall[side];
    if (!instances || analyzers[side]->only_hashes()) continue;
    measure_whole_tensors(*checkpoints[side], *analyzers[side], workers);
    summarize(*checkpoints[side], *analyzers[side], *instances, workers.threads);
  }
}

void scan(Checkpoint& checkpoint, const AnalyzerSet& analyzers, const Workers& workers) {
  std::vector<PairScan> no_pairs;
  scan_pairs({checkpoint, &analyzers}, {checkpoint, nullptr}, AnalyzerSet(std::vector<AnalyzerChoice>()), no_pairs,
             workers);
}

void scan_headers(Checkpoint& checkpoint, const AnalyzerSet& analyzers, const Workers& workers) {
  // Headers that lie between the data cost a round trip each on a remote store, so only local ones are checked.
  std::vector<std::optional<StorageError>> failures(checkpoint.tensors.size());
  parallel_for(failures.size(), workers.threads, [&](std::size_t i) {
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
  summarize(checkpoint, analyzers, overall, workers.threads);
}

}  // namespace lens::core
