// Hashes each tensor's logical content, for manifests and to find weights that are copies of each other.
#include <algorithm>
#include <lens/sdk/analyzer.hpp>
#include <lens/sdk/export.hpp>
#include <lens/vocabulary/tags.hpp>
#include <map>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "duplicates.hpp"
#include "hash.hpp"
#include "lib/dotted/dotted.hpp"
#include "lib/tally/bytes.hpp"
#include "variety.hpp"

namespace lens::content {
namespace {

std::unordered_set<std::string_view> modules_with_zero_matrix(const Checkpoint& checkpoint) {
  std::unordered_set<std::string_view> modules;
  for (const Tensor& tensor : checkpoint.tensors()) {
    if (tensor.bucket() == bucket::kernel && checkpoint.metric(tensor, "sparsity") == 1.0)
      modules.insert(prefix_of(tensor.name()));
  }
  return modules;
}

using RoleSizes = std::unordered_map<std::string_view, std::size_t>;

RoleSizes role_sizes(std::span<const Tensor> tensors) {
  RoleSizes sizes;
  for (const Tensor& tensor : tensors) sizes[tensor.role()] += tensor.is_alias() ? 0 : 1;
  return sizes;
}

// What is not named as a parameter, and is the same wherever it occurs, is a table that each module computes.
bool is_constant_table(const EqualTensors& equal, const RoleSizes& in_checkpoint) {
  const auto may_be_table = [&](const Tensor& tensor) {
    const bool recurs = tensor.layer() != unknown || leaf_of(tensor.name()) == leaf_of(equal.front().name());
    return recurs && tensor.has_tag(tag::unknown_kind) && tensor.component() != component::expert;
  };
  return std::ranges::all_of(equal, may_be_table) && std::ranges::all_of(role_sizes(equal), [&](const auto& entry) {
           return entry.second == in_checkpoint.at(entry.first);
         });
}

class Content {
 public:
  struct State {
    BlockSum sum;
    Variety variety;
  };

  static AnalyzerSpec spec() {
    return {.id = "content",
            .description = "A hash of each tensor's content, and weights that share one",
            .uses = {"nan_count", "sparsity", "is_fixed_filter"},
            .tags = {tag::mask, tag::unknown_kind},
            .flags = LENS_ANALYZER_HASHES};
  }

  static void update(State& state, const Block& block) {
    const auto bytes = block.raw<std::byte>();
    state.sum.update(bytes, block.first_element());
    if (!state.variety.is_distinctive() && should_be_unique(block.tensor())) {
      state.variety.update(bytes, traits(block.dtype()).bytes);
    }
  }

  static void merge(State& state, const State& next) {
    state.sum.merge(next.sum);
    state.variety.merge(next.variety);
  }

  void finish(const State& state, const Tensor& tensor, Metrics& metrics) {
    const Hash hash = state.sum.finish(tensor.dtype_name(), tensor.shape());
    metrics.set_hash(hash.text());
    if (state.variety.is_distinctive()) weights_.push_back({hash, tensor.index()});
  }

  [[nodiscard]] std::string export_tally() const {
    std::string bytes;
    for (const Weight& weight : weights_) tally::put(bytes, weight);
    return bytes;
  }

  void import_tally(std::string_view bytes) {
    for (tally::Reader in{bytes, "a tally of hashes ends early"}; !in.rest.empty();)
      weights_.push_back(in.take<Weight>());
  }

  void finish_checkpoint(Checkpoint& checkpoint) {
    if (!has_equal_hashes()) return;
    // The parts of a quantized weight are judged in its place.
    std::erase_if(weights_, [&](const Weight& weight) { return weight.index >= checkpoint.tensors().size(); });
    // What is kept beside a model may repeat it.
    std::erase_if(weights_, [&](const Weight& weight) { return checkpoint.member(weight.index).is_side(); });
    // While its matrix is still zero, a bias holds what a formula gave it, which is the same in every layer.
    const std::unordered_set<std::string_view> idle = modules_with_zero_matrix(checkpoint);
    std::erase_if(weights_, [&](const Weight& weight) {
      const Tensor& tensor = checkpoint.tensors()[weight.index];
      return tensor.bucket() == bucket::bias && idle.contains(prefix_of(tensor.name()));
    });
    set_cloned_experts_aside(checkpoint);
    std::sort(weights_.begin(), weights_.end());
    std::vector<EqualTensors> sets;
    for (auto first = weights_.begin(), end = first; first != weights_.end(); first = end) {
      end = std::find_if(first, weights_.end(), [&](const Weight& weight) { return weight.hash != first->hash; });
      if (end - first == 1) continue;
      EqualTensors equal;
      for (const Weight& weight : std::span(first, end)) equal.push_back(checkpoint.tensors()[weight.index]);
      // Weights that diverged are alike because they are NaN, which has a finding of its own.
      if (checkpoint.metric(equal.front(), "nan_count").value_or(0) > 0) continue;
      if (checkpoint.metric(equal.front(), "is_fixed_filter") != 1.0) sets.push_back(std::move(equal));
    }
    if (sets.empty()) return;
    const RoleSizes roles = role_sizes(checkpoint.tensors());
    std::erase_if(sets, [&](const EqualTensors& equal) { return is_constant_table(equal, roles); });
    for (const Finding& finding : find_duplicates(std::move(sets))) checkpoint.add(finding);
  }

 private:
  struct Weight {
    Hash hash;
    std::uint64_t index;

    std::strong_ordering operator<=>(const Weight&) const = default;
  };

  [[nodiscard]] bool has_equal_hashes() const {
    Positions seen(weights_.size());
    for (std::size_t i = 0; i < weights_.size(); ++i) {
      const auto is_equal = [&](std::size_t other) { return weights_[other].hash == weights_[i].hash; };
      if (seen.add(static_cast<std::uint32_t>(weights_[i].hash.low), i, is_equal) != i) return true;
    }
    return false;
  }

  // A mixture that was just made from a dense model has one expert in each layer, many times over.
  void set_cloned_experts_aside(Checkpoint& checkpoint) {
    const auto is_expert = [&](const Weight& weight) {
      return checkpoint.tensors()[weight.index].component() == component::expert;
    };
    std::map<std::pair<std::string_view, std::uint64_t>, Hash> firsts;
    bool has_clones = false;
    for (const Weight& weight : weights_) {
      if (!is_expert(weight)) continue;
      const Tensor& tensor = checkpoint.tensors()[weight.index];
      const auto [first, is_new] = firsts.try_emplace({tensor.role(), tensor.layer()}, weight.hash);
      if (first->second != weight.hash) return;
      has_clones |= !is_new;
    }
    if (!has_clones) return;
    Finding finding{.rule = rule_id::cloned_experts, .message = "all the experts of each layer are equal"};
    std::ranges::sort(weights_, {}, &Weight::index);
    for (const Weight& weight : weights_) {
      if (is_expert(weight)) finding.tensors.emplace_back(checkpoint.tensors()[weight.index].name());
    }
    checkpoint.add(finding);
    // One of each layer stays, since that does not explain equal layers.
    std::set<std::pair<std::uint64_t, Hash>> kept;
    std::erase_if(weights_, [&](const Weight& weight) {
      return is_expert(weight) && !kept.emplace(checkpoint.tensors()[weight.index].layer(), weight.hash).second;
    });
  }

  std::vector<Weight> weights_;
};

}  // namespace
}  // namespace lens::content

LENS_PLUGIN("content", "Hashes tensors and finds duplicates", lens::analyzer<lens::content::Content>())
