#include <algorithm>

#include "labels.hpp"

namespace lens::buckets {
namespace {

using enum Sense;

bool is_router(const Subject& subject, Senses everywhere) {
  if (subject.anywhere.any(router)) return true;
  if (!subject.owner.any(gate) || !subject.parent.any(mlp) || subject.parent.any(expert)) return false;
  // A dense MLP may call its gate projection `gate` too. That one widens its input.
  return everywhere.any(expert) || !subject.module->widens;
}

bool is_einsum(const Subject& subject) {
  return std::ranges::any_of(subject.path, [](const Segment* segment) { return segment->text.starts_with("einsum"); });
}

bool is_conv(const Subject& subject) {
  const std::size_t rank = subject.module->weight_rank;
  if (subject.leaf.any(conv) || (subject.owner.any(conv) && rank != 2)) return true;
  if (subject.owner.any(not_a_kernel) && subject.is_vector()) return false;
  // Stacked layers and per-head projections have three axes as well.
  const bool is_projection = subject.anywhere.any(attention, mlp) || is_einsum(subject);
  return rank >= 3 && !(is_projection && (rank == 3 || subject.module->lacks_window));
}

// MaxText stacks all experts in one bare parameter, such as `MoeBlock_0.wi_0`.
bool is_stack_of_experts(const Subject& subject) {
  return subject.leaf.any(mlp_part) && subject.tensor.rank() >= 3 &&
         std::ranges::any_of(subject.path, [](const Segment* segment) {
           return segment->text.starts_with("Moe") || segment->text.starts_with("moe");
         });
}

// The innermost block that the name mentions, or nothing.
std::string_view enclosing_block(Path path) {
  for (std::size_t i = path.size(); i-- > 0;) {
    if (path[i]->any(mlp)) return component::mlp;
    if (path[i]->any(attention)) return component::attention;
  }
  return {};
}

}  // namespace

std::string_view component_of(const Subject& subject, std::string_view bucket, bool in_layer, Senses everywhere) {
  if (bucket == bucket::optimizer) return component::other;
  if (bucket == bucket::norm_scale || bucket == bucket::norm_shift || is_statistic(subject)) return component::norm;
  if (bucket == bucket::embedding) return component::embedding;
  if (is_modulation(subject)) return component::norm;
  if (is_router(subject, everywhere)) return component::router;
  if (subject.anywhere.any(expert) || is_stack_of_experts(subject)) return component::expert;
  if (is_conv(subject)) return component::conv;
  if (const std::string_view block = enclosing_block(subject.path); !block.empty()) return block;
  if (subject.anywhere.any(head)) return component::head;
  const bool is_output = subject.owner.any(output) || subject.parent.any(output);
  if (in_layer && (is_output || subject.anywhere.any(mlp_part))) return component::mlp;
  if (subject.anywhere.any(embedding)) return component::embedding;
  return is_output && subject.path[subject.path.size() - 2]->numbers.empty() ? component::head : component::other;
}

}  // namespace lens::buckets
