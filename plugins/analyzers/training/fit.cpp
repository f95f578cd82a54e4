// An optimizer's state has no names, and safetensors has no order, so only the shapes can be compared.
#include <fmt/core.h>

#include <set>

#include <lens/text.hpp>

#include "checks.hpp"
#include "lib/dotted/dotted.hpp"

namespace lens::training {
namespace {

using Shape = std::vector<std::uint64_t>;
using Census = std::map<Shape, std::vector<const Member*>>;

void enter(const Member& tensor, Census& census) {
  census[{tensor.shape().begin(), tensor.shape().end()}].push_back(&tensor);
}

// Those of `some` whose shape is not among `others`.
Census without(Census some, const Census& others) {
  std::erase_if(some, [&](const auto& entry) { return others.contains(entry.first); });
  return some;
}

std::size_t tensor_count(const Census& census) {
  std::size_t count = 0;
  for (const auto& [shape, tensors] : census) count += tensors.size();
  return count;
}

double value_count(const Census& census) {
  double count = 0;
  for (const auto& [shape, tensors] : census)
    count += static_cast<double>(tensors.size()) * static_cast<double>(tensors.front()->element_count());
  return count;
}

// How many axes differ, or more than any shape has if their numbers do.
std::size_t distance(const Shape& a, const Shape& b) {
  std::size_t count = a.size() == b.size() ? 0 : LENS_MAX_RANK + 1;
  for (std::size_t axis = 0; axis < a.size() && a.size() == b.size(); ++axis) count += a[axis] != b[axis] ? 1 : 0;
  return count;
}

class Fit {
 public:
  Fit(const Contents& contents, Checkpoint& checkpoint) : contents_(contents), checkpoint_(checkpoint) {}

  void run() {
    if (!std::ranges::all_of(contents_.members, [this](const Member& tensor) { return take(tensor); })) return;
    for (const auto& [name, moments] : optimizers_) {
      // A run that flattens its parameters has only vectors.
      const auto is_matrix = [](const auto& entry) { return entry.first.size() > 1; };
      if (parameters_.empty() || tensor_count(moments) < 2 || std::ranges::none_of(moments, is_matrix)) continue;
      if (!check_shapes(moments)) check_counts(moments);
    }
  }

 private:
  // False if the shapes are not to be compared at all.
  bool take(const Member& tensor) {
    const std::string_view name = tensor.name();
    if (tensor.bucket() != bucket::optimizer) {
      enter(tensor, weights_);
      if (!tensor.is_side() && bucket::holds_parameters(tensor.bucket())) enter(tensor, parameters_);
      // AdaLoRA saves its weights pruned.
      return !tensor.is_lost() && name.find("lora_E") == name.npos;
    }
    const std::size_t state = name.find("state.");
    const bool is_moment = has_word("exp_avg momentum_buffer square_avg", leaf_of(name)) && state != name.npos;
    if (is_moment && tensor.has_true_shape() && name.find("rank_") == name.npos) {
      const std::string_view owner = prefix_of(name);
      if (owners_.insert(owner).second) enter(tensor, optimizers_[owner.substr(0, owner.rfind("state."))]);
    }
    // GaLore and its kin keep their moments in a smaller space.
    return name.find(".projector.") == name.npos;
  }

  void report(const Census& misfits, std::string message) {
    Finding finding{.rule = rule_id::state_mismatch, .message = std::move(message), .key = "shapes"};
    for (const auto& [shape, tensors] : misfits) {
      for (const Member* tensor : tensors) finding.tensors.emplace_back(tensor->name());
    }
    if (const auto place = checkpoint_.locate(*misfits.begin()->second.front(), 0)) finding.file = place->file;
    checkpoint_.add(finding);
  }

  // A weight without state may be frozen, and state without a weight may be a loss's own. So the two must pair up.
  bool check_shapes(const Census& moments) {
    Census strays = without(moments, weights_);
    Census idle = without(parameters_, moments);
    for (const auto& [name, other] : optimizers_) idle = without(std::move(idle), other);
    // transformers fuses, splits and transposes some weights as it saves them.
    if (strays.empty() || idle.empty() || value_count(idle) == value_count(strays)) return false;
    const auto nearest = [&](const Shape& shape) {
      return std::ranges::min_element(idle, {}, [&](const auto& entry) { return distance(shape, entry.first); });
    };
    constexpr std::size_t max_shapes = 4096;
    if (strays.size() > max_shapes || idle.size() > max_shapes) return false;
    const auto gap = [&](const auto& entry) { return distance(entry.first, nearest(entry.first)->first); };
    const bool has_stacks = std::erase_if(strays, [&](const auto& entry) { return gap(entry) > LENS_MAX_RANK; }) > 0;
    if (strays.empty()) return false;
    const bool is_resized = !has_stacks && idle.size() <= strays.size() &&
                            std::ranges::all_of(strays, [&](const auto& entry) { return gap(entry) == 1; });
    const bool is_another = optimizers_.size() == 1 && 2 * tensor_count(strays) > tensor_count(moments) &&
                            (idle.size() > 1 || strays.size() <= 2);
    if (!is_resized && !is_another) return false;
    const Shape& example = strays.rbegin()->first;
    const auto& [shape, weights] = *nearest(example);
    report(
        strays,
        fmt::format(
            "the optimizer is another model's: it has state of the shape {}, which no weight has, and none for '{}' {}",
            bracketed(example), weights.front()->name(), bracketed(shape)));
    return true;
  }

  // Where the trainer saves all that it trains, each moment has a weight of its own.
  void check_counts(const Census& moments) {
    if (!contents_.saves.front().trainer->checks_parameters || optimizers_.size() > 1) return;
    Census surplus;
    for (const auto& [shape, tensors] : moments) {
      const auto weights = weights_.find(shape);
      if (shape.size() < 2 || weights == weights_.end() || tensors.size() <= weights->second.size()) continue;
      surplus[shape].assign(tensors.begin() + std::ssize(weights->second), tensors.end());
    }
    // One may be a head that only the loss uses.
    if (tensor_count(surplus) < 3) return;
    const Shape& shape = surplus.begin()->first;
    report(surplus,
           fmt::format("the optimizer is a larger model's: it has state for {} of the shape {}, and the model has {}",
                       counted(moments.at(shape).size(), "weight"), bracketed(shape), weights_.at(shape).size()));
  }

  const Contents& contents_;
  Checkpoint& checkpoint_;
  Census weights_;
  Census parameters_;
  std::map<std::string_view, Census> optimizers_;
  std::set<std::string_view> owners_;  // each parameter counts once, however many moments it has
};

}  // namespace

void check_fit(const Contents& contents, Checkpoint& checkpoint) {
  if (!contents.members.empty()) Fit(contents, checkpoint).run();
}

}  // namespace lens::training
