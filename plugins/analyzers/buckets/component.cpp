#include "component.hpp"

namespace lens::buckets {
namespace {

using enum Sense;

bool is_router(const Subject& subject, Senses everywhere) {
  if (subject.anywhere.any(router)) return true;
  if (!subject.owner.any(gate) || !subject.parent.any(mlp) || subject.parent.any(expert)) return false;
  // A dense MLP may call its gate projection `gate` too. That one widens its input.
  return everywhere.any(expert) || !subject.module->widens;
}

bool is_conv(const Subject& subject) {
  const std::size_t rank = subject.module->weight_rank;
  if (subject.leaf.any(conv) || (subject.owner.any(conv) && rank != 2)) return true;
  // Stacked layers and per-head projections have three axes as well.
  return rank >= 4 || (rank == 3 && !subject.anywhere.any(attention, mlp));
}

// The innermost block that the name mentions, or nothing.
std::string_view enclosing_block(Path path) {
  for (std::size_t i = path.size(); i-- > 0;) {
    if (path[i]->any(mlp)) return "mlp";
    if (path[i]->any(attention)) return "attention";
  }
  return {};
}

}  // namespace

std::string_view component_of(const Subject& subject, Bucket bucket, bool in_layer, Senses everywhere) {
  if (bucket == Bucket::optimizer) return "other";
  if (bucket == Bucket::norm_scale || bucket == Bucket::norm_shift || is_statistic(subject)) return "norm";
  if (bucket == Bucket::embedding) return "embedding";
  if (is_modulation(subject)) return "norm";
  if (is_router(subject, everywhere)) return "router";
  if (subject.anywhere.any(expert)) return "expert";
  if (is_conv(subject)) return "conv";
  if (const std::string_view block = enclosing_block(subject.path); !block.empty()) return block;
  if (subject.anywhere.any(head)) return "head";
  const bool is_output = subject.owner.any(output) || subject.parent.any(output);
  if (in_layer && (is_output || subject.anywhere.any(mlp_part))) return "mlp";
  if (subject.anywhere.any(embedding)) return "embedding";
  return is_output && subject.path[subject.path.size() - 2]->numbers.empty() ? "head" : "other";
}

}  // namespace lens::buckets
