// An analyzer is a class of this form. <lens/abi/analyzer.h> gives the order of the calls.
//
//   static lens::AnalyzerSpec spec();
//   struct State {};                                                  // what is known of one slab, or several
//   void update(State&, const lens::Block&);
//   void merge(State&, const State& next);
//   void finish(const State&, const lens::Tensor&, lens::Metrics&);
//
// Each thread has its own instance, so members can be scratch space. These are optional:
//
//   explicit Analyzer(const lens::Options&);
//   bool wants(const lens::Tensor&);
//   void end_slab(State&, const lens::Tensor&);
//   std::string export_tally();  void import_tally(std::string_view);
//   void finish_checkpoint(lens::Checkpoint&);
//   void configure(const lens::ConfigNode&);                          // for the `section` of its spec
//
// A two-input analyzer differs only in `void update(State&, const lens::Block& base, const lens::Block& other)`.
//
// A whole-tensor analyzer has `match` in its spec, and this in place of the state and its functions:
//
//   void measure(const lens::Tensor&, const lens::WholeTensors& checkpoint, lens::Metrics&);
#pragma once

#include <cmath>
#include <concepts>
#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "../positions.hpp"
#include "config.hpp"
#include "finding.hpp"
#include "options.hpp"
#include "tensors.hpp"
#include "transport.hpp"

namespace lens {

struct OptionSpec {
  const char* name;
  std::uint32_t type;  // LENS_OPTION_...
  const char* default_value;
  const char* description;
};

struct MetricSpec {
  const char* name;
  const char* description;
  std::uint32_t flags = 0;  // LENS_METRIC_...
};

struct AnalyzerSpec {
  const char* id;
  const char* description;
  std::vector<OptionSpec> options = {};
  std::vector<MetricSpec> metrics = {};
  const char* rules_yaml = nullptr;
  // These are explained at `lens_analyzer`.
  std::vector<std::string_view> needs = {};
  std::vector<std::string_view> uses = {};
  std::vector<std::string_view> tags = {};
  std::uint32_t flags = 0;  // LENS_ANALYZER_...
  const char* section = nullptr;
  std::vector<const char*> match = {};
};

// A view of `lens_block`, valid only during `update`.
class Block {
 public:
  explicit Block(const lens_block* block) : block_(block) {}

  [[nodiscard]] Tensor tensor() const { return Tensor(block_->tensor); }
  [[nodiscard]] lens_dtype dtype() const { return block_->tensor->dtype; }
  [[nodiscard]] std::uint64_t first_element() const { return block_->first_element; }
  [[nodiscard]] std::size_t size() const { return block_->count; }
  [[nodiscard]] std::span<const float> floats() const { return {block_->as_f32(block_), size()}; }
  [[nodiscard]] std::span<const double> doubles() const { return {block_->as_f64(block_), size()}; }

  // The elements as they are stored, seen as a type whose size divides theirs.
  template <class Word>
  [[nodiscard]] std::span<const Word> raw() const {
    return {static_cast<const Word*>(block_->data), size() * traits(dtype()).bytes / sizeof(Word)};
  }

  // See `lens_block.shared`. `compute()` returns a std::uint64_t, and does not throw.
  template <class Compute>
  [[nodiscard]] std::uint64_t shared(const char* name, Compute compute) const {
    if (block_->shared == nullptr) return compute();
    const auto call = [](void* context) noexcept -> uint64_t { return (*static_cast<Compute*>(context))(); };
    return block_->shared(block_, name, call, &compute);
  }

 private:
  const lens_block* block_;
};

namespace detail {

// An analyzer sets dozens of metrics for each tensor, by their names.
class MetricPositions {
 public:
  explicit MetricPositions(const AnalyzerSpec& spec) {
    for (const MetricSpec& metric : spec.metrics) {
      positions_.add(quick_hash(metric.name), metrics_.size(), [](std::size_t /*other*/) { return false; });
      metrics_.emplace_back(metric.name, (metric.flags & LENS_METRIC_SUMMARY) != 0);
    }
  }

  [[nodiscard, gnu::always_inline]] std::size_t of(std::string_view name, bool is_summary) const {
    return find(quick_hash(name), name, is_summary);  // The compiler hashes a literal.
  }

 private:
  [[nodiscard]] std::size_t find(std::uint32_t hash, std::string_view name, bool is_summary) const {
    const auto is_it = [&](std::size_t i) {
      return metrics_[i].second == is_summary && same_text(metrics_[i].first, name);
    };
    if (const std::optional<std::size_t> found = positions_.find(hash, is_it)) return *found;
    throw Error(LENS_FAILED, "the metric '" + std::string(name) + "' is set but not declared");
  }
  std::vector<std::pair<std::string_view, bool>> metrics_;
  Positions positions_;
};

}  // namespace detail

// See `lens_histogram`.
struct BinCounts {
  std::string title;
  double first = 0;
  double step = 1;
  std::vector<std::uint64_t> counts = {};
  std::uint64_t below = 0;
  std::uint64_t above = 0;
  std::uint32_t axis = LENS_AXIS_LINEAR;
};

// A metric that is not set stays undefined.
class Metrics {
 public:
  Metrics(const lens_metric_sink* sink, const detail::MetricPositions& positions)
      : sink_(sink), positions_(&positions) {}

  template <class Number>
  [[gnu::always_inline]] void set(std::string_view name, Number value) {
    sink_->set(sink_, positions_->of(name, false), static_cast<double>(value));
  }

  void set_hash(std::string_view text) { sink_->set_hash(sink_, to_c(text)); }
  void set_detail(std::string_view bytes) { sink_->set_detail(sink_, to_c(bytes)); }

  // Whether an output would show one. If not, `add_histogram` does nothing.
  [[nodiscard]] bool wants_histograms() const { return sink_->add_histogram != nullptr; }

  void add_histogram(const BinCounts& bins) {
    const lens_histogram histogram{sizeof histogram,   bins.axis,          to_c(bins.title), bins.first, bins.step,
                                   bins.counts.data(), bins.counts.size(), bins.below,       bins.above};
    if (wants_histograms()) sink_->add_histogram(sink_, &histogram);
  }

 private:
  const lens_metric_sink* sink_;
  const detail::MetricPositions* positions_;
};

struct Place {
  std::string_view file;
  std::uint64_t offset_bytes;  // `unknown` in compressed data
};

// A view of `lens_checkpoint`, valid only during `finish_checkpoint`.
class Checkpoint {
 public:
  Checkpoint(const lens_checkpoint* checkpoint, const detail::MetricPositions& positions)
      : checkpoint_(checkpoint),
        positions_(&positions),
        tensors_(checkpoint->tensors, checkpoint->tensors + checkpoint->tensor_count) {}

  [[nodiscard]] const std::vector<Tensor>& tensors() const { return tensors_; }

  [[nodiscard]] Facts facts() const { return detail::facts_of(checkpoint_); }
  [[nodiscard]] std::vector<Document> documents() const { return detail::documents_of(checkpoint_); }

  [[nodiscard]] std::string_view name() const { return view(checkpoint_->name); }

  [[nodiscard]] std::vector<Entry> files() const {
    std::vector<Entry> entries;
    const lens_entry_sink sink = sink_into(entries);
    checkpoint_->files(checkpoint_, &sink);
    return entries;
  }

  [[nodiscard]] std::optional<Checkpoint> base() const {
    return checkpoint_->base != nullptr ? std::optional(Checkpoint(checkpoint_->base, *positions_)) : std::nullopt;
  }

  // The stored tensors, and then the quantized weights.
  [[nodiscard]] std::vector<Member> members() const {
    std::vector<Member> all(tensors_.size());
    for_each_tensor([&](const Tensor& tensor) { all[tensor.index()] = member(tensor.index()); });
    for (;;) {
      lens_member member{};
      member.struct_size = sizeof member;
      checkpoint_->member(checkpoint_, all.size(), &member);
      if (member.info == nullptr) return all;
      all.emplace_back(member);
    }
  }

  [[nodiscard]] Member member(std::size_t index) const { return detail::member_of(checkpoint_, index); }

  [[nodiscard]] std::optional<double> metric(const Tensor& tensor, std::string_view name) const {
    const double value = checkpoint_->metric(checkpoint_, tensor.index(), to_c(name));
    return std::isnan(value) ? std::nullopt : std::optional(value);
  }

  [[nodiscard]] std::optional<Place> locate(const Tensor& tensor, std::uint64_t element) const {
    lens_str file{};
    std::uint64_t offset = unknown;
    if (checkpoint_->locate(checkpoint_, tensor.index(), element, &file, &offset) == 0) return std::nullopt;
    return Place{view(file), offset};
  }

  [[gnu::always_inline]] void set_metric(const Tensor& tensor, std::string_view name, double value) {
    checkpoint_->set_metric(checkpoint_, tensor.index(), positions_->of(name, false), value);
  }

  void set_summary(std::uint32_t scope, std::string_view group, std::string_view name, double value) {
    checkpoint_->set_summary(checkpoint_, scope, to_c(group), positions_->of(name, true), value);
  }

  void add(const Finding& finding) {
    detail::with_c(finding, [&](const lens_finding* plain) { checkpoint_->add_finding(checkpoint_, plain); });
  }

  void add(const Document& document) {
    const lens_document plain = detail::to_c(document);
    checkpoint_->add_document(checkpoint_, &plain);
  }

  void add_coverage(const Document& document, bool is_checked, std::string_view what) {
    checkpoint_->add_coverage(checkpoint_, to_c(document.file), is_checked, to_c(what));
  }

  void add_unchecked(std::string_view message) { checkpoint_->add_unchecked(checkpoint_, to_c(message)); }

  // Jobs may run at the same time. `lens_checkpoint.for_each` says what they may do.
  void for_each(std::size_t count, std::function<void(std::size_t)> job) const {
    const auto run = [](void* context, size_t index, const lens_sink* error) {
      return guard(error, [&] { (*static_cast<decltype(job)*>(context))(index); });
    };
    call(checkpoint_->for_each, checkpoint_, count, +run, static_cast<void*>(&job));
  }

  // The same, with `job(const Tensor&)`.
  template <class Job>
  void for_each_tensor(Job job) const {
    constexpr std::size_t step = 1024;
    for_each((tensors_.size() + step - 1) / step, [&](std::size_t index) {
      for (std::size_t i = index * step; i < std::min((index + 1) * step, tensors_.size()); ++i) job(tensors_[i]);
    });
  }

 private:
  const lens_checkpoint* checkpoint_;
  const detail::MetricPositions* positions_;
  std::vector<Tensor> tensors_;
};

// The base of an analyzer that reads no values, and has only `spec` and `finish_checkpoint`.
struct HeaderAnalyzer {
  struct State {};

  static bool wants(const Tensor& /*tensor*/) { return false; }
  static void update(State& /*state*/, const Block& /*block*/) {}
  static void merge(State& /*state*/, const State& /*next*/) {}
  static void finish(const State& /*state*/, const Tensor& /*tensor*/, Metrics& /*metrics*/) {}
};

namespace detail {

// The C form of a spec's options and metrics.
class Declarations {
 public:
  Declarations(const std::vector<OptionSpec>& options, const std::vector<MetricSpec>& metrics) {
    for (const OptionSpec& option : options) {
      options_.push_back(
          {sizeof(lens_option_info), option.type, option.name, option.default_value, option.description});
    }
    for (const MetricSpec& metric : metrics) {
      metrics_.push_back({sizeof(lens_metric_info), metric.flags, metric.name, metric.description});
    }
    for (const lens_option_info& option : options_) option_pointers_.push_back(&option);
    for (const lens_metric_info& metric : metrics_) metric_pointers_.push_back(&metric);
  }

  template <class Table>
  void fill(Table& table) const {
    table.options = option_pointers_.data();
    table.option_count = option_pointers_.size();
    table.metrics = metric_pointers_.data();
    table.metric_count = metric_pointers_.size();
  }

 private:
  std::vector<lens_option_info> options_;
  std::vector<lens_metric_info> metrics_;
  std::vector<const lens_option_info*> option_pointers_;
  std::vector<const lens_metric_info*> metric_pointers_;
};

template <class Analyzer>
concept takes_pairs = requires(Analyzer a, typename Analyzer::State s, Block b) {
  a.update(s, b, b);
};

template <class Analyzer>
concept takes_whole_tensors = requires(Analyzer a, Tensor t, WholeTensors all, Metrics m) {
  a.measure(t, all, m);
};

template <class Analyzer>
struct AnalyzerAdapter {
  static const AnalyzerSpec& spec() {
    static const AnalyzerSpec declared = Analyzer::spec();
    return declared;
  }
  static const MetricPositions& positions() {
    static const MetricPositions of_metrics(spec());
    return of_metrics;
  }
  static auto& own(void* state) { return *static_cast<typename Analyzer::State*>(state); }

  static void add_measure(lens_analyzer& table) {
    table.match = spec().match.data();
    table.match_count = spec().match.size();
    table.measure = guarded([](Analyzer& self, const lens_tensors* all, size_t tensor, const lens_metric_sink* sink) {
      Metrics metrics(sink, positions());
      self.measure(member_of(all, tensor), WholeTensors(all), metrics);
    });
  }

  static void add_slab_functions(lens_analyzer& table) {
    using State = typename Analyzer::State;
    table.begin_slab =
        guarded([]([[maybe_unused]] Analyzer& self, [[maybe_unused]] const lens_tensor_info* tensor, void** state) {
          if constexpr (requires(Analyzer a, Tensor t) { a.wants(t); }) {
            if (!self.wants(Tensor(tensor))) return;
          }
          *state = new State();
        });
    table.update = guarded([](Analyzer& self, void* state, const lens_block* block) {
      if constexpr (takes_pairs<Analyzer>) {
        self.update(own(state), Block(block), Block(block->other));
      } else {
        self.update(own(state), Block(block));
      }
    });
    if constexpr (requires(Analyzer a, State s, Tensor t) { a.end_slab(s, t); }) {
      table.end_slab = guarded([](Analyzer& self, void* state, const lens_tensor_info* tensor) {
        self.end_slab(own(state), Tensor(tensor));
      });
    }
    table.merge = guarded([](Analyzer& self, void* state, const void* next) {
      self.merge(own(state), *static_cast<const State*>(next));
    });
    table.finish_tensor =
        guarded([](Analyzer& self, void* state, const lens_tensor_info* tensor, const lens_metric_sink* sink) {
          Metrics metrics(sink, positions());
          self.finish(own(state), Tensor(tensor), metrics);
        });
    table.destroy_state = [](void* state) { delete static_cast<State*>(state); };
  }

  static void add_checkpoint_functions(lens_analyzer& table) {
    if constexpr (requires(Analyzer a) { a.export_tally(); }) {
      table.export_tally = guarded([](Analyzer& self, const lens_sink* tally) { write(tally, self.export_tally()); });
      table.import_tally = guarded([](Analyzer& self, lens_str tally) { self.import_tally(view(tally)); });
    }
    if constexpr (requires(Analyzer a, Checkpoint c) { a.finish_checkpoint(c); }) {
      table.finish_checkpoint = guarded([](Analyzer& self, const lens_checkpoint* scanned) {
        Checkpoint checkpoint(scanned, positions());
        self.finish_checkpoint(checkpoint);
      });
    }
    if constexpr (requires(Analyzer a, ConfigNode n) { a.configure(n); }) {
      table.section = spec().section;
      table.configure = guarded([](Analyzer& self, const lens_config_reader* reader, const lens_node* node) {
        self.configure(ConfigNode(reader, node));
      });
    }
  }

  static lens_analyzer table() {
    static const Declarations declarations(spec().options, spec().metrics);
    lens_analyzer table{};
    table.struct_size = sizeof table;
    table.id = spec().id;
    table.description = spec().description;
    table.rules_yaml = spec().rules_yaml;
    static const std::string needs = words(spec().needs), uses = words(spec().uses), tags = words(spec().tags);
    table.needs = needs.c_str();
    table.uses = uses.c_str();
    table.tags = tags.c_str();
    table.flags = spec().flags;
    declarations.fill(table);
    table.create = []([[maybe_unused]] const lens_options* options, void** instance, const lens_sink* error) {
      return guard(error, [&] {
        if constexpr (std::constructible_from<Analyzer, const Options&>) {
          *instance = new Analyzer(Options(options));
        } else {
          *instance = new Analyzer();
        }
      });
    };
    table.destroy = [](void* instance) { delete static_cast<Analyzer*>(instance); };
    if constexpr (takes_whole_tensors<Analyzer>) {
      add_measure(table);
    } else {
      add_slab_functions(table);
    }
    add_checkpoint_functions(table);
    return table;
  }
};

}  // namespace detail

template <class Analyzer>
lens_extension analyzer() {
  static const lens_analyzer table = detail::AnalyzerAdapter<Analyzer>::table();
  if (detail::takes_whole_tensors<Analyzer>) return {LENS_EXT_WHOLE, &table};
  return {detail::takes_pairs<Analyzer> ? LENS_EXT_PAIR : LENS_EXT_ANALYZER, &table};
}

}  // namespace lens
