#include "scan/summarize.hpp"

#include <cmath>

namespace lens::core {
namespace {

// The host's side of `lens_checkpoint`.
struct View {
  Checkpoint& checkpoint;
  const AnalyzerSet& analyzers;
  const Analyzer& analyzer;

  static View& from(const lens_checkpoint* abi) { return *static_cast<View*>(abi->host_data); }

  [[nodiscard]] Tensor* tensor(std::size_t index) const {
    return index < checkpoint.tensors.size() ? &checkpoint.tensors[index] : nullptr;
  }

  static double metric(const lens_checkpoint* self, size_t index, lens_str name) {
    const Tensor* tensor = from(self).tensor(index);
    const std::optional<std::size_t> position = from(self).analyzers.find_tensor_metric(view(name));
    return tensor != nullptr && position && !tensor->metrics.empty() ? tensor->metrics[*position] : NAN;
  }

  static void set_metric(const lens_checkpoint* self, size_t index, size_t metric, double value) {
    if (Tensor* tensor = from(self).tensor(index)) from(self).analyzer.store(metric, false, value, tensor->metrics);
  }

  static void set_summary(const lens_checkpoint* self, uint32_t scope, lens_str group, size_t metric, double value) {
    Checkpoint& checkpoint = from(self).checkpoint;
    auto& groups = scope == LENS_SCOPE_BUCKET ? checkpoint.buckets : checkpoint.components;
    if (scope == LENS_SCOPE_GLOBAL) {
      from(self).analyzer.store(metric, true, value, checkpoint.global);
    } else if (const auto found = groups.find(view(group)); found != groups.end()) {
      from(self).analyzer.store(metric, true, value, found->second);
    }
  }

  static void add_finding(const lens_checkpoint* self, const lens_finding* finding) {
    if (finding != nullptr) from(self).checkpoint.findings.push_back(Finding::from(finding));
  }

  static int locate(const lens_checkpoint* self, size_t index, uint64_t element, lens_str* file, uint64_t* offset) {
    const Tensor* tensor = from(self).tensor(index);
    const Place place = tensor != nullptr ? locate_element(*tensor, element) : Place{};
    *file = to_c(place.file);
    *offset = place.offset;
    return place.file.empty() ? 0 : 1;
  }
};

void settle_metrics(std::vector<Tensor>& tensors) {
  for (Tensor& tensor : tensors) {
    if (tensor.state != TensorState::read) {
      tensor.metrics.clear();
    } else if (tensor.is_alias()) {
      tensor.metrics = tensors[tensor.alias_of].metrics;
    }
  }
}

}  // namespace

void add_empty_summaries(Checkpoint& checkpoint, const AnalyzerSet& analyzers) {
  const Summary undefined(analyzers.summary_metrics().size(), NAN);
  checkpoint.global = undefined;
  for (const Tensor& tensor : checkpoint.tensors) {
    if (!checkpoint.buckets.contains(tensor.bucket)) checkpoint.buckets.emplace(tensor.bucket, undefined);
    if (!checkpoint.components.contains(tensor.component)) checkpoint.components.emplace(tensor.component, undefined);
  }
}

void summarize(Checkpoint& checkpoint, const AnalyzerSet& analyzers, Instances& instances) {
  const TensorInfos infos(checkpoint.tensors);
  add_empty_summaries(checkpoint, analyzers);
  settle_metrics(checkpoint.tensors);
  for (std::size_t i = 0; i < analyzers.analyzers().size(); ++i) {
    const Analyzer& analyzer = analyzers.analyzers()[i];
    if (analyzer.offer.table.finish_checkpoint == nullptr) continue;
    View host{checkpoint, analyzers, analyzer};
    const lens_checkpoint abi{sizeof abi,
                              &host,
                              infos.pointers().data(),
                              infos.pointers().size(),
                              View::metric,
                              View::set_metric,
                              View::set_summary,
                              View::add_finding,
                              View::locate};
    analyzer.call(analyzer.offer.table.finish_checkpoint, instances.instance(i), &abi);
    settle_metrics(checkpoint.tensors);
  }
}

}  // namespace lens::core
