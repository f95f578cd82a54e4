#include "scan/shares.hpp"

#include <numeric>
#include <unordered_map>

#include "scan/wire.hpp"

namespace lens::core {
namespace {

// Sets of work, each named by its first member.
class Bundles {
 public:
  explicit Bundles(std::size_t count) : leaders_(count) { std::iota(leaders_.begin(), leaders_.end(), 0); }

  std::size_t leader_of(std::size_t item) {
    while (leaders_[item] != item) item = leaders_[item] = leaders_[leaders_[item]];
    return item;
  }

  void tie(std::size_t item, const void* shared) {
    const std::size_t earlier = leader_of(first_user_.try_emplace(shared, item).first->second);
    const std::size_t own = leader_of(item);
    leaders_[std::max(earlier, own)] = std::min(earlier, own);
  }

 private:
  std::vector<std::size_t> leaders_;
  std::unordered_map<const void*, std::size_t> first_user_;
};

void tie_storages(const Checkpoint& checkpoint, std::size_t tensor, std::size_t item, Bundles& bundles) {
  for (const std::size_t root : checkpoint.roots_of(tensor)) {
    for (const Storage* storage : checkpoint.tensors[root].storages()) {
      const Extent& declared = storage->declared();
      if (const Source* stream = declared.source->stream()) bundles.tie(item, stream);
      // Only locating a deferred storage tells whether it has a checksum.
      if (declared.checksum_kind != LENS_CHECKSUM_NONE || storage->is_deferred()) bundles.tie(item, storage);
    }
  }
}

template <class Wire>
void transfer(Wire& wire, const Checkpoints& checkpoints, const Work& work) {
  for (const std::size_t side : {0, 1}) {
    if (!work.is_analyzed[side]) continue;
    Tensor& tensor = checkpoints[side]->at(work.tensors[side]);
    std::vector<double> metrics = tensor.metrics.values();
    std::vector<Histogram> histograms = *tensor.histograms;
    std::string hash = *tensor.hash;
    wire(metrics, hash, histograms);
    tensor.hash = std::move(hash);
    tensor.histograms = std::move(histograms);
    if (std::is_same_v<Wire, WireReader> && !metrics.empty())
      checkpoints[side]->add_metrics(work.tensors[side], metrics);
  }
  if (PairScan* pair = work.pair) wire(pair->was_compared, pair->results.metrics, pair->results.detail);
}

}  // namespace

std::vector<std::size_t> share_of(const Checkpoints& checkpoints, const std::vector<Work>& work,
                                  const Cluster& cluster) {
  // What a tensor costs however small it is.
  constexpr std::uint64_t overhead_bytes = 32 << 10;
  Bundles bundles(work.size());
  for (std::size_t i = 0; i < work.size(); ++i) {
    for (const std::size_t side : {0, 1}) {
      if (work[i].tensors[side] != no_tensor) tie_storages(*checkpoints[side], work[i].tensors[side], i, bundles);
    }
  }
  std::vector<std::uint64_t> weights(work.size());
  for (std::size_t i = 0; i < work.size(); ++i) weights[bundles.leader_of(i)] += overhead_bytes + work[i].bytes;
  const std::vector<unsigned> owners = assign_to_ranks(weights, cluster.size());
  std::vector<std::size_t> share;
  for (std::size_t i = 0; i < work.size(); ++i) {
    if (owners[bundles.leader_of(i)] == cluster.rank()) share.push_back(i);
  }
  return share;
}

std::string describe_plan(const std::vector<Work>& work, const PerStream<const AnalyzerSet*>& analyzers) {
  WireWriter wire;
  for (const Work& item : work) wire(item.tensors, item.is_analyzed, item.pair != nullptr ? item.pair->argument : "-");
  for (const AnalyzerSet* set : analyzers) {
    if (set == nullptr) continue;
    for (const Metric& metric : set->tensor_metrics()) wire(metric.name);
    for (const Analyzer& analyzer : set->analyzers()) {
      wire(analyzer.offer.table.id, analyzer.offer.plugin->version);
      for (const auto& [key, value] : analyzer.settings.values()) wire(key, value);
    }
  }
  return wire.bytes();
}

std::string pack_results(const Checkpoints& checkpoints, const std::vector<Work>& work,
                         const std::vector<std::size_t>& share, const RankResults& results) {
  WireWriter wire;
  wire(share, results.outcomes[0], results.outcomes[1], results.tallies[0], results.tallies[1]);
  for (const std::size_t item : share) transfer(wire, checkpoints, work[item]);
  return wire.bytes();
}

RankResults unpack_results(const Checkpoints& checkpoints, const std::vector<Work>& work, std::string_view bytes) {
  WireReader wire(bytes);
  std::vector<std::size_t> share;
  RankResults results;
  wire(share, results.outcomes[0], results.outcomes[1], results.tallies[0], results.tallies[1]);
  for (const std::size_t item : share) transfer(wire, checkpoints, work.at(item));
  return results;
}

}  // namespace lens::core
