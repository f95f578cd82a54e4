// Finds attention heads whose queries have withered. It needs whole tensors, and the model's config.
#include <algorithm>
#include <numeric>

#include <lens/sdk.hpp>

class WeakHeads {
 public:
  static lens::AnalyzerSpec spec() {
    return {.id = "weak-heads",
            .description = "Holds each attention head's norm against the others'",
            .options = {{"below", LENS_OPTION_NUMBER, "0.1", "A head with this share of the median norm is weak"}},
            .metrics = {{"weak_heads", "Heads whose norm is far below the median head's", LENS_METRIC_COUNT},
                        {"weakest_head", "The smallest norm of a head, over the median one"}},
            .match = {"**.q_proj.weight", "**.query.weight"}};
  }

  explicit WeakHeads(const lens::Options& options) : below_(options.number("below")) {}

  void measure(const lens::Tensor& tensor, const lens::WholeTensors& checkpoint, lens::Metrics& metrics) const {
    const double count = checkpoint.number(tensor, "config.num_attention_heads").value_or(0);
    const auto values = checkpoint.floats(tensor);
    if (count < 1 || count > static_cast<double>(values.size()) || values.size() % static_cast<std::size_t>(count) != 0)
      throw std::runtime_error("the config has no num_attention_heads that fits it. Name the model's folder.");

    std::vector<double> norms(static_cast<std::size_t>(count));
    const std::size_t size = values.size() / norms.size();
    for (std::size_t head = 0; head < norms.size(); ++head) {
      for (const double value : values.subspan(head * size, size)) norms[head] += value * value;
      if (!std::isfinite(norms[head])) return;  // `non-finite` reports that
      norms[head] = std::sqrt(norms[head]);
    }
    std::ranges::sort(norms);
    const double median = std::midpoint(norms[(norms.size() - 1) / 2], norms[norms.size() / 2]);
    // If most heads are zero, so is the median, and they are still weak.
    metrics.set("weak_heads", std::ranges::upper_bound(norms, below_ * median) - norms.begin());
    metrics.set("weakest_head", median > 0 ? norms.front() / median : 0);
  }

 private:
  double below_;
};

LENS_PLUGIN("weak-heads", "An example of a detector of whole tensors", lens::analyzer<WeakHeads>())
