// Tells a single tensor that was started at zero from one whose values were lost.
#include <algorithm>
#include <lens/text.hpp>
#include <lens/vocabulary/tags.hpp>
#include <map>
#include <set>

#include "checkpoint_metrics.hpp"
#include "lib/dotted/dotted.hpp"
#include "lib/numbering/numbering.hpp"

namespace lens::stats {
namespace {

// As an embedding layer of PyTorch, Flax or Keras holds it, unlike a learned token or a codebook.
bool is_lookup_table(const Tensor& tensor) {
  return tensor.rank() == 2 && has_word("weight embedding embeddings 0", leaf_of(tensor.name()));
}

// What the tensors that hold values say about those that hold none.
class ZeroEvidence {
 public:
  explicit ZeroEvidence(const Checkpoint& checkpoint) : is_untrained_(is_untrained(checkpoint)) {
    for (const Tensor& tensor : checkpoint.tensors()) {
      const std::optional<double> deviation = checkpoint.metric(tensor, "std");
      if (deviation) add(tensor, *deviation > 0, checkpoint.metric(tensor, "max_abs") != 0.0);
    }
  }

  [[nodiscard]] bool is_new_head(const Tensor& tensor) const {
    if (!may_be_initial(tensor) || tensor.layer() != unknown) return false;
    const bool is_head = tensor.component() == component::head;
    if (is_untrained_) return is_head || ends_a_sequence(tensor);
    // A trained model may be given a head for a new task, but its tokens were predicted all along.
    const auto is_vocabulary = [&](std::uint64_t length) { return vocabularies_.contains(length); };
    return is_head && std::ranges::none_of(tensor.shape(), is_vocabulary);
  }

  // An initializer treats a role alike in all layers, and zeroes nothing that the model's only path leads through.
  [[nodiscard]] bool is_initial(const Tensor& tensor) const {
    if (!is_untrained_ || !may_be_initial(tensor) || live_roles_.contains(tensor.role())) return false;
    // An offset from 1, or the gain of a branch. A model's last norm has the width of the others.
    if (tensor.bucket() == bucket::norm_scale) return !norm_shapes_.contains({tensor.rank(), tensor.element_count()});
    if (tensor.bucket() == bucket::embedding)
      return !is_lookup_table(tensor) || live_tables_.contains(tensor.shape()[0]);
    if (tensor.has_tag(tag::branch_input)) return false;
    const Family& family = families_.at(numbering::without_numbers(tensor.name()));
    return tensor.has_tag(tag::unknown_kind) || tensor.component() == component::head || is_zero_convolution(tensor) ||
           (family.live == 0 && family.zero > 1);
  }

 private:
  // The kernels whose names differ only in their numbers.
  struct Family {
    std::string_view last;
    std::size_t live = 0;
    std::size_t zero = 0;
  };

  void add(const Tensor& tensor, bool is_varied, bool is_live) {
    const std::string_view bucket = tensor.bucket();
    if (is_live) live_roles_.insert(tensor.role());
    if (bucket == bucket::norm_scale && is_live) {
      norm_shapes_.emplace(tensor.rank(), tensor.element_count());
    } else if (bucket == bucket::bias) {
      (is_varied ? with_varied_bias_ : with_constant_bias_).insert(prefix_of(tensor.name()));
    } else if (bucket == bucket::embedding && tensor.rank() == 2 && !tensor.has_tag(tag::zero_start)) {
      vocabularies_.insert(tensor.shape()[0]);
      if (is_live) live_tables_.insert(tensor.shape()[0]);
    } else if (bucket == bucket::kernel) {
      Family& family = families_[numbering::without_numbers(tensor.name())];
      ++(is_live ? family.live : family.zero);
      ++(is_live ? kernels_.live : kernels_.zero);
      if (std::pair(family.last.size(), family.last) < std::pair(tensor.name().size(), tensor.name()))
        family.last = tensor.name();
    }
  }

  // A bias that has learned shows that its matrix had gradients too.
  [[nodiscard]] bool may_be_initial(const Tensor& tensor) const {
    const bool is_layer = tensor.bucket() == bucket::kernel;
    return kernels_.live >= kernels_.zero && !(is_layer && with_varied_bias_.contains(prefix_of(tensor.name())));
  }

  // It joins a new branch to a model. Its bias was zeroed with it, where other layers draw theirs at random.
  [[nodiscard]] bool is_zero_convolution(const Tensor& tensor) const {
    return tensor.component() == component::conv && with_constant_bias_.contains(prefix_of(tensor.name())) &&
           with_varied_bias_.size() > with_constant_bias_.size();
  }

  // As `fc3` or `net.4` do. Unlike an input layer, an output layer does not widen.
  [[nodiscard]] bool ends_a_sequence(const Tensor& tensor) const {
    const auto shape = tensor.shape();
    if (shape.size() < 2 || families_.at(numbering::without_numbers(tensor.name())).last != tensor.name()) return false;
    return tensor.name().ends_with("weight") ? shape[0] <= shape[1] : shape.back() <= shape[shape.size() - 2];
  }

  bool is_untrained_;
  Family kernels_;
  std::map<std::string, Family> families_;
  std::set<std::string_view> live_roles_;
  std::set<std::string_view> with_varied_bias_;
  std::set<std::string_view> with_constant_bias_;
  std::set<std::pair<std::size_t, std::uint64_t>> norm_shapes_;  // rank and size
  std::set<std::uint64_t> vocabularies_;
  std::set<std::uint64_t> live_tables_;  // by their rows
};

}  // namespace

void find_initial_zeros(Checkpoint& checkpoint) {
  std::optional<ZeroEvidence> evidence;
  for (const Tensor& tensor : checkpoint.tensors()) {
    const bool is_kernel = tensor.bucket() == bucket::kernel;
    if (!is_kernel && tensor.bucket() != bucket::embedding && tensor.bucket() != bucket::norm_scale) continue;
    if (checkpoint.metric(tensor, "sparsity") != 1.0) continue;
    if (!evidence) evidence.emplace(checkpoint);
    if (is_kernel) checkpoint.set_metric(tensor, "is_new_head", evidence->is_new_head(tensor) ? 1 : 0);
    checkpoint.set_metric(tensor, "is_initial_zero", evidence->is_initial(tensor) ? 1 : 0);
  }
}

}  // namespace lens::stats
