// The analyzers that a config enables, and the metrics that they declare.
#pragma once

#include <deque>

#include "config/config.hpp"
#include "model/tensor.hpp"
#include "plugins/registry.hpp"
#include "support/settings.hpp"

namespace lens::core {

struct Analyzer {
  Analyzer(const AnalyzerOffer& from, SettingValues options);

  // As Plugin::call, except that every failure is the plugin's fault: an analyzer does no I/O.
  template <class Function, class... Arguments>
  void call(Function function, Arguments... arguments) const {
    try {
      lens::call(function, arguments...);
    } catch (const Error& error) {
      if (error.status() == LENS_CANCELLED) throw;
      throw offer.plugin->fault(error);
    }
  }

  [[nodiscard]] Owned create() const;
  [[nodiscard]] bool takes_decoded() const;
  // Stores the value if `declared` is one of its metrics, of the right scope.
  void store(std::size_t declared, bool is_summary, double value, std::vector<double>& values) const;
  // The same for a tensor whose metrics are in a table.
  void store(std::size_t declared, double value, MetricTable& table, std::size_t tensor) const;

  struct Slot {
    bool is_summary;
    std::size_t position;
  };

  const AnalyzerOffer& offer;
  Settings settings;
  std::vector<Glob> match;  // of a whole-tensor analyzer
  std::vector<Slot> slots;  // by the order of its declarations
};

class AnalyzerSet {
 public:
  explicit AnalyzerSet(const std::vector<AnalyzerChoice>& choices, std::span<const Section> sections = {});

  // A set that gives each tensor that lacks one its hash, and changes nothing else of a checkpoint.
  static AnalyzerSet for_hashes(const AnalyzerOffer& hasher);
  [[nodiscard]] bool only_hashes() const { return only_hashes_; }

  // Gives an instance its sections of the config, which outlives this set.
  void configure(const Analyzer& analyzer, void* instance) const;
  void check_sections() const;

  [[nodiscard]] const std::deque<Analyzer>& analyzers() const { return analyzers_; }
  // Their positions, each after those of the analyzers whose metrics it reads.
  [[nodiscard]] const std::vector<std::size_t>& finishing_order() const { return finishing_order_; }
  [[nodiscard]] const std::vector<Metric>& tensor_metrics() const { return tensor_metrics_; }
  [[nodiscard]] const std::vector<Metric>& summary_metrics() const { return summary_metrics_; }

 private:
  void add_to_order(std::size_t position, std::vector<std::size_t> waiting);

  std::deque<Analyzer> analyzers_;
  std::span<const Section> sections_;
  std::vector<std::size_t> finishing_order_;
  std::vector<Metric> tensor_metrics_;
  std::vector<Metric> summary_metrics_;
  bool only_hashes_ = false;
};

// One state per analyzer, null for those that pass over the tensor.
using States = std::vector<Owned>;

struct TensorResults {
  std::vector<double> metrics;
  std::string hash;
  std::string detail;  // from the first analyzer
  std::vector<Histogram> histograms = {};
};

// One instance of every analyzer, for one thread.
class Instances {
 public:
  explicit Instances(const AnalyzerSet& set);

  States begin_slab(const lens_tensor_info* tensor);
  void update(States& states, const lens_block* block);
  void end_slab(States& states, const lens_tensor_info* tensor);
  void merge(States& states, const States& next);
  TensorResults finish_tensor(States& states, const lens_tensor_info* tensor, bool with_histograms);

  // One tally per analyzer.
  std::vector<std::string> export_tallies();
  void import_tallies(const std::vector<std::string>& tallies);

  [[nodiscard]] void* instance(std::size_t analyzer) const { return instances_[analyzer].get(); }

 private:
  template <class Action>
  void for_each_active(const States& states, Action action);

  const AnalyzerSet& set_;
  std::vector<Owned> instances_;
};

}  // namespace lens::core
