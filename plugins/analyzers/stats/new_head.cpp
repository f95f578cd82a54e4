// Tells an output layer that was started at zero from one whose values were lost.
#include <algorithm>
#include <lens/vocabulary/tags.hpp>
#include <map>
#include <set>

#include "checkpoint_metrics.hpp"
#include "lib/numbering/numbering.hpp"

namespace lens::stats {
namespace {

// How many tensors were seen, and how many of them had a property.
struct Share {
  std::size_t seen = 0;
  std::size_t with_it = 0;

  void add(bool has_it) {
    ++seen;
    with_it += has_it ? 1 : 0;
  }
  [[nodiscard]] bool is_all(std::size_t fewest) const { return with_it == seen && seen >= fewest; }
};

// What the tensors that hold values say about those that hold none.
class HeadEvidence {
 public:
  explicit HeadEvidence(const Checkpoint& checkpoint) {
    for (const Tensor& tensor : checkpoint.tensors()) {
      const std::optional<double> deviation = checkpoint.metric(tensor, "std");
      if (deviation) add(tensor, *deviation, checkpoint.metric(tensor, "max_abs").value_or(0));
    }
  }

  [[nodiscard]] bool is_new_head(const Tensor& tensor) const {
    // A bias that has learned shows that its matrix had gradients too.
    if (2 * live_.with_it < live_.seen || tensor.layer() != unknown || with_varied_bias_.contains(module_of(tensor)))
      return false;
    const bool is_head = tensor.component() == component::head;
    if (is_untrained()) return is_head || ends_a_sequence(tensor);
    // A trained model may be given a head for a new task, but its tokens were predicted all along.
    const auto is_vocabulary = [&](std::uint64_t length) { return vocabularies_.contains(length); };
    return is_head && std::ranges::none_of(tensor.shape(), is_vocabulary);
  }

 private:
  void add(const Tensor& tensor, double deviation, double largest) {
    // A uniform draw ends at 1.73 standard deviations, and soon spreads once it is trained.
    constexpr double uniform_reach = 1.9;
    constexpr std::uint64_t enough_values = 256;
    const std::string_view bucket = tensor.bucket();
    if (bucket == bucket::norm_scale) {
      constant_norms_.add(deviation == 0);
    } else if (bucket == bucket::bias) {
      constant_biases_.add(deviation == 0);
      if (deviation > 0) with_varied_bias_.insert(module_of(tensor));
    } else if (bucket == bucket::embedding && tensor.rank() == 2 && !tensor.has_tag(tag::zero_start)) {
      vocabularies_.insert(tensor.shape()[0]);
    } else if (bucket == bucket::kernel) {
      live_.add(largest > 0);
      if (largest > 0 && tensor.element_count() >= enough_values) uniform_.add(largest < uniform_reach * deviation);
      std::string_view& last = last_of_sequence_[numbering::without_numbers(tensor.name())];
      if (std::pair(last.size(), last) < std::pair(tensor.name().size(), tensor.name())) last = tensor.name();
    }
  }

  [[nodiscard]] bool is_untrained() const {
    return constant_norms_.is_all(0) && (constant_norms_.is_all(1) || constant_biases_.is_all(2) || uniform_.is_all(1));
  }

  // As `fc3` or `net.4` do. Unlike an input layer, an output layer does not widen.
  [[nodiscard]] bool ends_a_sequence(const Tensor& tensor) const {
    const auto shape = tensor.shape();
    if (shape.size() < 2 || last_of_sequence_.at(numbering::without_numbers(tensor.name())) != tensor.name())
      return false;
    return tensor.name().ends_with("weight") ? shape[0] <= shape[1] : shape.back() <= shape[shape.size() - 2];
  }

  Share constant_norms_;
  Share constant_biases_;
  Share uniform_;
  Share live_;
  std::set<std::string_view> with_varied_bias_;
  std::set<std::uint64_t> vocabularies_;
  std::map<std::string, std::string_view> last_of_sequence_;
};

}  // namespace

void find_new_heads(Checkpoint& checkpoint) {
  std::optional<HeadEvidence> evidence;
  for (const Tensor& tensor : checkpoint.tensors()) {
    if (tensor.bucket() != bucket::kernel || checkpoint.metric(tensor, "sparsity") != 1.0) continue;
    if (!evidence) evidence.emplace(checkpoint);
    checkpoint.set_metric(tensor, "is_new_head", evidence->is_new_head(tensor) ? 1 : 0);
  }
}

}  // namespace lens::stats
