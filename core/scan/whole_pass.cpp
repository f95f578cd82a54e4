#include "scan/whole_pass.hpp"

#include <cmath>

#include "scan/whole_reader.hpp"
#include "scan/wire.hpp"
#include "support/monitor.hpp"

namespace lens::core {
namespace {

// What one analyzer has made of one rank's share.
struct Measurements {
  struct Row {
    std::size_t tensor = 0;
    std::vector<double> values = {};  // by the order of its declarations

    auto fields() { return std::tie(tensor, values); }
  };

  std::vector<Row> rows;
  lens_status status = LENS_OK;
  std::string failure;

  auto fields() { return std::tie(rows, status, failure); }
};

struct Visit {
  std::size_t tensor;
  std::vector<std::size_t> analyzers;
};

class WholePass {
 public:
  WholePass(Checkpoint& checkpoint, const AnalyzerSet& all, const Workers& workers)
      : checkpoint_(checkpoint), workers_(workers) {
    for (const Analyzer& analyzer : all.analyzers()) {
      if (takes_whole_tensors(analyzer.offer)) analyzers_.push_back(&analyzer);
    }
  }

  void run() {
    if (analyzers_.empty()) return;
    for (const Analyzer* analyzer : analyzers_) checkpoint_.detector_coverage.push_back({analyzer->offer.table.id});
    const std::vector<Visit> visits = plan();
    Cluster& cluster = workers_.cluster;
    std::vector<Measurements> own(analyzers_.size());
    WireWriter packed;
    const auto measure_own = [&] {
      measure(share_of(visits), own);
      if (cluster.size() > 1) packed(own);
    };
    cluster.together("what detectors match", measure_own, [&] { return described(visits); });
    cluster.share(packed.bytes(), [&](std::string_view bytes) {
      std::vector<Measurements> theirs;
      WireReader{bytes}(theirs);
      record(theirs);
    });
    record(own);
  }

 private:
  // Whatever kept the scan from a tensor is reported already.
  [[nodiscard]] bool was_scanned(const Tensor& tensor) const {
    if (!tensor.selected) return false;
    if (!tensor.derivation) return tensor.state == TensorState::read;
    // Leaving out a weight's scales does not leave out the weight.
    const std::vector<std::size_t>& parts = tensor.derivation->inputs;
    return checkpoint_.at(parts.front()).selected && std::ranges::all_of(parts, [&](std::size_t part) {
             return !checkpoint_.at(part).selected || was_scanned(checkpoint_.at(part));
           });
  }

  std::vector<Visit> plan() {
    std::vector<std::pair<FilePlace, Visit>> placed;
    for (std::size_t index = 0, count = checkpoint_.member_count(); index < count; ++index) {
      const Tensor& tensor = checkpoint_.at(index);
      Visit visit{index, {}};
      for (std::size_t i = 0; i < analyzers_.size(); ++i) {
        if (!asks_for(analyzers_[i]->match, tensor, checkpoint_)) continue;
        ++checkpoint_.detector_coverage[i].matched;
        if (was_scanned(tensor)) visit.analyzers.push_back(i);
      }
      if (!visit.analyzers.empty()) placed.emplace_back(file_place(checkpoint_, index), std::move(visit));
    }
    std::ranges::stable_sort(placed, {}, &std::pair<FilePlace, Visit>::first);
    std::vector<Visit> visits;
    for (auto& [place, visit] : placed) visits.push_back(std::move(visit));
    return visits;
  }

  static std::string described(const std::vector<Visit>& visits) {
    WireWriter wire;
    for (const Visit& visit : visits) wire(visit.tensor, visit.analyzers);
    return wire.bytes();
  }

  [[nodiscard]] std::vector<Visit> share_of(const std::vector<Visit>& visits) const {
    std::vector<std::uint64_t> weights;
    for (const Visit& visit : visits) weights.push_back(1 + checkpoint_.stored_bytes(visit.tensor));
    const std::vector<unsigned> owners = assign_to_ranks(weights, workers_.cluster.size());
    std::vector<Visit> share;
    for (std::size_t i = 0; i < visits.size(); ++i) {
      if (owners[i] == workers_.cluster.rank()) share.push_back(visits[i]);
    }
    return share;
  }

  void measure(const std::vector<Visit>& visits, std::vector<Measurements>& results) {
    std::vector<std::size_t> order;
    std::uint64_t total_bytes = 0;
    for (const Visit& visit : visits) {
      if (checkpoint_.is_readable(visit.tensor)) order.push_back(visit.tensor);
      total_bytes += checkpoint_.stored_bytes(visit.tensor);
    }
    std::vector<Owned> instances;
    for (const Analyzer* analyzer : analyzers_) instances.push_back(analyzer->create());
    WholeReader reader(checkpoint_, workers_, order);
    Progress progress(total_bytes);
    for (const Visit& visit : visits) {
      throw_if_cancelled();
      reader.turn_to(checkpoint_.is_readable(visit.tensor) ? visit.tensor : no_tensor);
      for (const std::size_t i : visit.analyzers) {
        if (results[i].status == LENS_OK)
          measure_one(analyzers_[i]->offer.table, instances[i].get(), reader, visit.tensor, results[i]);
      }
      progress.advance(checkpoint_.stored_bytes(visit.tensor));
    }
  }

  void measure_one(const lens_analyzer& table, void* instance, WholeReader& reader, std::size_t tensor,
                   Measurements& results) const {
    Measurements::Row row{tensor, std::vector<double>(table.metric_count, NAN)};
    const auto ignore = [](const lens_metric_sink* /*self*/, lens_str /*text*/) {};
    const auto set = [](const lens_metric_sink* self, size_t metric, double value) {
      std::vector<double>& values = *static_cast<std::vector<double>*>(self->host_data);
      if (metric < values.size()) values[metric] = value;
    };
    const lens_metric_sink sink{sizeof sink, &row.values, set, ignore, ignore, nullptr};
    std::optional<Error> thrown;
    try {
      call(table.measure, instance, reader.abi(), tensor, &sink);
    } catch (const Error& error) {
      if (error.status() == LENS_NO_MEMORY) throw out_of_memory();
      thrown = error;
    }
    throw_if_cancelled();
    if (const std::optional<WholeReader::Failure> unread = reader.take_failure()) {
      if (unread->has_finding) return;
      results.status = unread->error.status();
      results.failure = fmt::format("the detector '{}' {}", table.id, unread->error.what());
    } else if (thrown) {
      results.status = LENS_FAILED;
      results.failure = fmt::format("the detector '{}' failed on {} of {}: {}", table.id, checkpoint_.at(tensor).name,
                                    checkpoint_.target, thrown->what());
    } else {
      results.rows.push_back(std::move(row));
    }
  }

  void record(const std::vector<Measurements>& results) {
    for (std::size_t i = 0; i < results.size(); ++i) {
      DetectorCoverage& coverage = checkpoint_.detector_coverage.at(i);
      for (const auto& [index, values] : results[i].rows) {
        coverage.measured += std::ranges::any_of(values, [](double value) { return std::isfinite(value); }) ? 1 : 0;
        Tensor& tensor = checkpoint_.at(index);
        if (checkpoint_.is_readable(index)) tensor.state = TensorState::read;
        checkpoint_.add_metrics(index);
        for (std::size_t m = 0; m < values.size(); ++m) analyzers_[i]->store(m, values[m], checkpoint_.metrics, index);
      }
      if (results[i].status != LENS_OK && !std::exchange(coverage.has_failed, true))
        checkpoint_.add_failure(Error(results[i].status, results[i].failure));
    }
  }

  Checkpoint& checkpoint_;

  const Workers& workers_;
  std::vector<const Analyzer*> analyzers_;
};

}  // namespace

bool asks_for(const std::vector<Glob>& match, const Tensor& tensor, const Checkpoint& checkpoint) {
  return any_matches(match, tensor.name) &&
         (tensor.part_of == no_tensor || !any_matches(match, checkpoint.at(tensor.part_of).name));
}

void measure_whole_tensors(Checkpoint& checkpoint, const AnalyzerSet& analyzers, const Workers& workers) {
  WholePass(checkpoint, analyzers, workers).run();
}

void show_whole_metrics_on_codes(Checkpoint& checkpoint, const std::vector<Metric>& metrics) {
  if (checkpoint.detector_coverage.empty()) return;
  for (const Tensor& weight : checkpoint.derived) {
    if (!weight.is_decoded()) continue;
    for (std::size_t i = 0; i < weight.metrics.size(); ++i) {
      if (metrics[i].is_of_whole_tensors() && !std::isnan(weight.metrics[i]))
        checkpoint.metrics.set(weight.derivation->inputs.front(), i, weight.metrics[i]);
    }
  }
}

}  // namespace lens::core
