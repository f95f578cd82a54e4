#include "scan/analyzers.hpp"

#include <cmath>

#include "config/sections.hpp"

namespace lens::core {
namespace {

struct Collecting {
  TensorResults results;
  const Analyzer* analyzer = nullptr;
  bool is_first = true;
  bool saw_bad_histogram = false;

  static Collecting& from(const lens_metric_sink* sink) { return *static_cast<Collecting*>(sink->host_data); }
};

void collect_histogram(const lens_metric_sink* sink, const lens_histogram* given) {
  Collecting& into = Collecting::from(sink);
  const lens_histogram bins = given != nullptr ? widened(given) : lens_histogram{};
  const bool has_axis = (bins.axis == LENS_AXIS_LINEAR || bins.axis == LENS_AXIS_LOG2) && std::isfinite(bins.first) &&
                        std::isfinite(bins.step) && bins.step > 0;
  if (!has_axis || bins.counts == nullptr || bins.bin_count == 0 || bins.bin_count > LENS_MAX_HISTOGRAM_BINS) {
    into.saw_bad_histogram = true;
    return;
  }
  into.results.histograms.push_back({copied(bins.title), bins.axis == LENS_AXIS_LOG2, bins.first, bins.step,
                                     std::vector(bins.counts, bins.counts + bins.bin_count), bins.below, bins.above});
}

}  // namespace

Analyzer::Analyzer(const AnalyzerOffer& from, SettingValues options) : offer(from), settings(std::move(options)) {
  for (const char* glob : std::span(offer.table.match, offer.table.match_count)) match.emplace_back(glob);
}

Owned Analyzer::create() const {
  if (offer.table.instance != nullptr) return {offer.table.instance, [](void* /*borrowed*/) {}};
  void* instance = nullptr;
  call(offer.table.create, settings.abi(), &instance);
  return {instance, offer.table.destroy};
}

bool Analyzer::takes_decoded() const {
  return takes_pairs(offer) || (offer.table.flags & LENS_ANALYZER_TAKES_DECODED) != 0;
}

void Analyzer::store(std::size_t declared, bool is_summary, double value, std::vector<double>& values) const {
  if (declared >= slots.size() || slots[declared].is_summary != is_summary || values.empty()) return;
  values[slots[declared].position] = std::isfinite(value) ? value : NAN;
}

void Analyzer::store(std::size_t declared, double value, MetricTable& table, std::size_t tensor) const {
  if (declared < slots.size() && !slots[declared].is_summary) table.set(tensor, slots[declared].position, value);
}

AnalyzerSet::AnalyzerSet(const std::vector<AnalyzerChoice>& choices, std::span<const Section> sections)
    : sections_(sections) {
  for (const AnalyzerChoice& choice : choices) {
    Analyzer& analyzer = analyzers_.emplace_back(*choice.offer, choice.options);
    for (Metric& metric : metrics_of(choice.offer->table)) {
      metric.match = analyzer.match;
      // It may depend on the tensor's name and neighbours, and so differ between tied tensors.
      if (metric.is_of_whole_tensors()) metric.flags |= LENS_METRIC_DERIVED;
      const bool is_summary = metric.has(LENS_METRIC_SUMMARY);
      std::vector<Metric>& known = is_summary ? summary_metrics_ : tensor_metrics_;
      for (const Metric& other : known) {
        if (other.name != metric.name) continue;
        throw plugin_error(
            fmt::format("the analyzers '{}' and '{}' both declare the metric '{}'. Rename it in one of them.",
                        other.analyzer, metric.analyzer, metric.name));
      }
      analyzer.slots.push_back({is_summary, known.size()});
      known.push_back(std::move(metric));
    }
  }
  for (std::size_t i = 0; i < analyzers_.size(); ++i) add_to_order(i, {});
}

AnalyzerSet AnalyzerSet::for_hashes(const AnalyzerOffer& hasher) {
  AnalyzerSet set({with_default_options(hasher)});
  set.only_hashes_ = true;
  return set;
}

void AnalyzerSet::check_sections() const {
  if (std::ranges::all_of(sections_, [](const Section& section) { return section->origin.is_bundled(); })) return;
  for (const Analyzer& analyzer : analyzers_) {
    if (analyzer.offer.table.section != nullptr) configure(analyzer, analyzer.create().get());
  }
}

void AnalyzerSet::configure(const Analyzer& analyzer, void* instance) const {
  const lens_analyzer& table = analyzer.offer.table;
  if (table.section != nullptr)
    configure_plugin(*analyzer.offer.plugin, table.configure, instance, table.section, sections_);
}

void AnalyzerSet::add_to_order(std::size_t position, std::vector<std::size_t> waiting) {
  if (contains(finishing_order_, position)) return;
  const lens_analyzer& table = analyzers_[position].offer.table;
  if (contains(waiting, position)) {
    throw plugin_error(
        fmt::format("the analyzers '{}' and '{}' wait for each other's metrics. Remove one from 'analyzers'.", table.id,
                    analyzers_[waiting.back()].offer.table.id));
  }
  waiting.push_back(position);
  for (const char* names : {table.needs, table.uses}) {
    for (const std::string& metric : declared_names(names)) {
      for (std::size_t i = 0; i < analyzers_.size(); ++i) {
        if (i != position && declares_metric(analyzers_[i].offer, metric)) add_to_order(i, waiting);
      }
    }
  }
  finishing_order_.push_back(position);
}

Instances::Instances(const AnalyzerSet& set) : set_(set) {
  for (const Analyzer& analyzer : set_.analyzers()) instances_.push_back(analyzer.create());
}

template <class Action>
void Instances::for_each_active(const States& states, Action action) {
  for (std::size_t i = 0; i < states.size(); ++i) {
    if (states[i]) action(set_.analyzers()[i], i);
  }
}

States Instances::begin_slab(const lens_tensor_info* tensor) {
  States states;
  states.reserve(instances_.size());
  for (const Analyzer& analyzer : set_.analyzers()) {
    void* state = nullptr;
    if (!takes_whole_tensors(analyzer.offer) && ((tensor->flags & LENS_INFO_DECODED) == 0 || analyzer.takes_decoded()))
      analyzer.call(analyzer.offer.table.begin_slab, instance(states.size()), tensor, &state);
    states.emplace_back(state, analyzer.offer.table.destroy_state);
  }
  return states;
}

void Instances::update(States& states, const lens_block* block) {
  for_each_active(states, [&](const Analyzer& analyzer, std::size_t i) {
    analyzer.call(analyzer.offer.table.update, instance(i), states[i].get(), block);
  });
}

void Instances::end_slab(States& states, const lens_tensor_info* tensor) {
  for_each_active(states, [&](const Analyzer& analyzer, std::size_t i) {
    if (const auto end = analyzer.offer.table.end_slab) analyzer.call(end, instance(i), states[i].get(), tensor);
  });
}

void Instances::merge(States& states, const States& next) {
  for (std::size_t i = 0; i < states.size(); ++i) {
    const Analyzer& analyzer = set_.analyzers()[i];
    if (!states[i] != !next[i]) throw analyzer.offer.plugin->fault("it passed over only some slabs of a tensor");
    if (states[i]) analyzer.call(analyzer.offer.table.merge, instance(i), states[i].get(), next[i].get());
  }
}

TensorResults Instances::finish_tensor(States& states, const lens_tensor_info* tensor, bool with_histograms) {
  Collecting into{{std::vector<double>(set_.tensor_metrics().size(), NAN), "", ""}};
  const lens_metric_sink sink{sizeof sink,
                              &into,
                              [](const lens_metric_sink* self, size_t metric, double value) {
                                Collecting& target = Collecting::from(self);
                                target.analyzer->store(metric, false, value, target.results.metrics);
                              },
                              [](const lens_metric_sink* self, lens_str bytes) {
                                Collecting& target = Collecting::from(self);
                                if (target.is_first) target.results.detail = view(bytes);
                              },
                              [](const lens_metric_sink* self, lens_str text) {
                                std::string& hash = Collecting::from(self).results.hash;
                                if (hash.empty()) hash = view(text);
                              },
                              with_histograms ? collect_histogram : nullptr};
  for_each_active(states, [&](const Analyzer& analyzer, std::size_t i) {
    into.analyzer = &analyzer;
    into.is_first = i == 0;
    analyzer.call(analyzer.offer.table.finish_tensor, instance(i), states[i].get(), tensor, &sink);
    if (into.saw_bad_histogram) {
      throw analyzer.offer.plugin->fault(fmt::format(
          "a histogram needs a known axis, a finite start, a step above 0 and 1 to {} bins", LENS_MAX_HISTOGRAM_BINS));
    }
  });
  return std::move(into.results);
}

std::vector<std::string> Instances::export_tallies() {
  std::vector<std::string> tallies(instances_.size());
  for (std::size_t i = 0; i < tallies.size(); ++i) {
    const Analyzer& analyzer = set_.analyzers()[i];
    const lens_sink sink = sink_into(tallies[i]);
    if (const auto save = analyzer.offer.table.export_tally) analyzer.call(save, instance(i), &sink);
  }
  return tallies;
}

void Instances::import_tallies(const std::vector<std::string>& tallies) {
  for (std::size_t i = 0; i < tallies.size(); ++i) {
    const Analyzer& analyzer = set_.analyzers()[i];
    if (analyzer.offer.table.export_tally == nullptr) continue;
    analyzer.call(analyzer.offer.table.import_tally, instance(i), to_c(tallies[i]));
  }
}

}  // namespace lens::core
