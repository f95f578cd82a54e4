#include "scan/summarize.hpp"

#include "catalog/open_files.hpp"
#include "plugins/tensor_infos.hpp"
#include "support/parallel.hpp"

#include <cmath>

namespace lens::core {
namespace {

constexpr std::size_t most_regions = 64;

// The host's side of `lens_checkpoint`.
class View {
 public:
  View(Checkpoint& viewed, const AnalyzerSet& all, const View* base, unsigned workers)
      : checkpoint(viewed),
        analyzers(all),
        infos(TensorInfos::of_members(viewed, workers)),
        abi{sizeof abi,
            this,
            infos.pointers().data(),
            viewed.tensors.size(),
            metric,
            set_metric,
            set_summary,
            add_finding,
            locate,
            fact,
            member,
            document,
            add_coverage,
            add_unchecked,
            base != nullptr ? &base->abi : nullptr,
            to_c(viewed.target),
            files,
            add_document,
            for_each},
        threads_(threads_for(viewed.tensors.size(), workers)) {
    const std::vector<Metric>& metrics = all.tensor_metrics();
    viewed.metrics.reserve(viewed.member_count(), metrics.size());
    for (std::size_t i = 0; i < metrics.size(); ++i)
      positions_.add(quick_hash(metrics[i].name), i, [](std::size_t /*other*/) { return false; });
  }
  View(const View&) = delete;
  View& operator=(const View&) = delete;

  Checkpoint& checkpoint;
  const AnalyzerSet& analyzers;
  const Analyzer* analyzer = nullptr;  // that is finishing. A base has none.
  const TensorInfos infos;
  lens_checkpoint abi;

 private:
  unsigned threads_;
  Positions positions_;  // of the metrics

  static View& from(const lens_checkpoint* abi) { return *static_cast<View*>(abi->host_data); }

  [[nodiscard]] Tensor* tensor(std::size_t index) const {
    return index < infos.pointers().size() ? &checkpoint.at(index) : nullptr;
  }

  static double metric(const lens_checkpoint* self, size_t index, lens_str name) {
    const View& host = from(self);
    const auto is_it = [&](std::size_t i) { return same_text(host.analyzers.tensor_metrics()[i].name, view(name)); };
    const std::optional<std::size_t> position = host.positions_.find(quick_hash(view(name)), is_it);
    return position ? host.checkpoint.metrics.at(index, *position) : NAN;
  }

  static void set_metric(const lens_checkpoint* self, size_t index, size_t metric, double value) {
    const View& host = from(self);
    if (index < host.infos.pointers().size() && host.analyzer != nullptr)
      host.analyzer->store(metric, value, host.checkpoint.metrics, index);
  }

  static void set_summary(const lens_checkpoint* self, uint32_t scope, lens_str group, size_t metric, double value) {
    if (from(self).analyzer == nullptr) return;
    Checkpoint& checkpoint = from(self).checkpoint;
    auto& groups = scope == LENS_SCOPE_BUCKET ? checkpoint.buckets : checkpoint.components;
    if (scope == LENS_SCOPE_GLOBAL) {
      from(self).analyzer->store(metric, true, value, checkpoint.global);
    } else if (const auto found = groups.find(view(group)); found != groups.end()) {
      from(self).analyzer->store(metric, true, value, found->second);
    }
  }

  static void add_finding(const lens_checkpoint* self, const lens_finding* finding) {
    if (finding == nullptr) return;
    Finding& added = from(self).checkpoint.findings.emplace_back(Finding::from(finding));
    const lens_finding plain = widened(finding);
    for (const auto& [index, axis, begin, end] : std::span(plain.regions, std::min(plain.region_count, most_regions))) {
      const Tensor* tensor = from(self).tensor(index);
      if (tensor == nullptr || tensor->element_count == 0 || (axis != unknown && axis >= tensor->shape.size()))
        continue;
      if (begin < end && end <= (axis == unknown ? tensor->element_count : tensor->shape[axis]))
        added.regions.push_back({index, tensor->name, tensor->shape, axis, begin, end});
    }
  }

  static int locate(const lens_checkpoint* self, size_t index, uint64_t element, lens_str* file, uint64_t* offset) {
    const Tensor* tensor = from(self).tensor(index);
    Place place = tensor != nullptr ? locate_element(*tensor, element) : Place{};
    // The file of a tensor that was not read is known too, while its offset could cost a request.
    if (tensor != nullptr && tensor->state == TensorState::stored && tensor->pieces.size() == 1)
      place.file = tensor->pieces.front().storage->declared().source->name();
    *file = to_c(place.file);
    *offset = place.offset;
    return place.file.empty() ? 0 : 1;
  }

  static int fact(const lens_checkpoint* self, size_t index, lens_str* key, lens_str* json) {
    return describe_metadata(from(self).checkpoint.metadata, index, *key, *json);
  }

  static void member(const lens_checkpoint* self, size_t index, lens_member* out) {
    const std::vector<const lens_tensor_info*>& infos = from(self).infos.pointers();
    if (index < infos.size()) describe_member(from(self).checkpoint, *infos[index], *out);
  }

  static void document(const lens_checkpoint* self, size_t index, lens_document* out) {
    describe_document(from(self).checkpoint, index, *out);
  }

  static void files(const lens_checkpoint* self, const lens_entry_sink* entries) {
    for (const auto& [path, entry] : from(self).checkpoint.inventory.entries())
      entries->add(entries->context, to_c(path), LENS_ENTRY_FILE);
  }

  static void add_document(const lens_checkpoint* self, const lens_document* document) {
    if (document != nullptr) from(self).checkpoint.documents.push_back(DocumentEntry::from(document));
  }

  static void add_coverage(const lens_checkpoint* self, lens_str file, int is_checked, lens_str what) {
    from(self).checkpoint.document_coverage.push_back({copied(file), is_checked != 0, copied(what)});
  }

  static void add_unchecked(const lens_checkpoint* self, lens_str message) {
    from(self).checkpoint.add_failure(unsupported(copied(message)));
  }

  static lens_status for_each(const lens_checkpoint* self, size_t count,
                              lens_status (*job)(void*, size_t, const lens_sink*), void* context,
                              const lens_sink* error) {
    return guard(error,
                 [&] { parallel_for(count, from(self).threads_, [&](std::size_t i) { call(job, context, i); }); });
  }
};

// Takes back what was measured of tensors that then turned out unreadable. Returns the tied ones that were read.
std::vector<std::size_t> settle_metrics(Checkpoint& checkpoint, unsigned workers) {
  std::vector<std::size_t> tied;
  const auto is_unsettled = [&](std::size_t i) {
    return checkpoint.at(i).state != TensorState::read || checkpoint.at(i).is_alias();
  };
  for (const std::size_t index : indexes_where(checkpoint.member_count(), workers, is_unsettled)) {
    Tensor& tensor = checkpoint.at(index);
    const Tensor& original = checkpoint.at(checkpoint.untied(index));
    const bool is_read = tensor.state == TensorState::read && original.state == TensorState::read;
    tensor.hash = is_read ? *original.hash : std::string();
    if (is_read && !original.metrics.empty()) {
      checkpoint.add_metrics(index);
      tied.push_back(index);
    } else {
      if (!std::exchange(tensor.metrics, {}).empty()) checkpoint.metrics.remove_row(index);
      tensor.histograms = {};
    }
  }
  return tied;
}

void copy_to_tied(Checkpoint& checkpoint, const std::vector<std::size_t>& tied, const std::vector<Metric>& metrics) {
  for (const std::size_t index : tied) {
    const Tensor& original = checkpoint.at(checkpoint.untied(index));
    for (std::size_t i = 0; i < metrics.size(); ++i) {
      if (!metrics[i].has(LENS_METRIC_DERIVED)) checkpoint.metrics.set(index, i, original.metrics[i]);
    }
  }
}

}  // namespace

void add_empty_summaries(Checkpoint& checkpoint, const AnalyzerSet& analyzers) {
  const Summary undefined(analyzers.summary_metrics().size(), NAN);
  checkpoint.global = undefined;
  const Tensor* last = nullptr;
  for (const Tensor& tensor : checkpoint.tensors) {
    if (last == nullptr || last->bucket != tensor.bucket)
      checkpoint.buckets.try_emplace(std::string(tensor.bucket), undefined);
    if (last == nullptr || last->component != tensor.component)
      checkpoint.components.try_emplace(std::string(tensor.component), undefined);
    last = &tensor;
  }
}

void summarize(Checkpoint& checkpoint, const AnalyzerSet& analyzers, Instances& instances, unsigned workers) {
  std::optional<View> base;
  if (checkpoint.base != nullptr) base.emplace(*checkpoint.base, analyzers, nullptr, workers);
  View host(checkpoint, analyzers, base ? &*base : nullptr, workers);
  add_empty_summaries(checkpoint, analyzers);
  const std::vector<std::size_t> tied = settle_metrics(checkpoint, workers);
  copy_to_tied(checkpoint, tied, analyzers.tensor_metrics());
  for (const std::size_t i : analyzers.finishing_order()) {
    const Analyzer& analyzer = analyzers.analyzers()[i];
    if (analyzer.offer.table.finish_checkpoint == nullptr) continue;
    host.analyzer = &analyzer;
    host.abi.tensor_count = analyzer.takes_decoded() ? checkpoint.member_count() : checkpoint.tensors.size();
    analyzers.configure(analyzer, instances.instance(i));
    analyzer.call(analyzer.offer.table.finish_checkpoint, instances.instance(i), &host.abi);
    copy_to_tied(checkpoint, tied, analyzers.tensor_metrics());
  }
}

}  // namespace lens::core
