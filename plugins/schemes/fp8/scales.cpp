#include "scales.hpp"

#include <map>

#include "lib/quantization/parts.hpp"

namespace lens::quantization {
namespace {

// Scales of one byte underflow to zero where the values are merely tiny, and some are padded with zeros.
bool is_wide_block_scale(const Tensor& tensor) {
  return tensor.has_tag(tag::block_scale) && is_dtype(tensor.dtype()) && traits(tensor.dtype()).bytes > 1;
}

// Along one axis. If blocks of a power of two give this many, the last of them may be short.
std::uint64_t shortest_block(std::uint64_t length, std::uint64_t blocks) {
  const std::uint64_t rounded = std::bit_ceil(divide_up(length, blocks));
  return divide_up(length, rounded) == blocks ? length - (blocks - 1) * rounded : length / blocks;
}

double smallest_block(const Tensor& codes, const Tensor& scale) {
  std::vector<std::uint64_t> grid(scale.shape().begin(), scale.shape().end());
  if (grid.size() == 4 && codes.rank() == 2) grid = {grid[0], grid[2]};
  grid.resize(codes.rank(), 1);
  double values = 1;
  for (std::size_t axis = 0; axis < grid.size(); ++axis) {
    values *= static_cast<double>(shortest_block(codes.shape()[axis], grid[axis]));
  }
  return std::max(values, 1.0);
}

// Undefined for a tensor that is empty or was not read.
std::optional<double> zero_count(const Checkpoint& checkpoint, const Tensor& tensor) {
  const std::optional<double> sparsity = checkpoint.metric(tensor, "sparsity");
  if (!sparsity || tensor.element_count() == 0) return std::nullopt;
  return std::round(*sparsity * static_cast<double>(tensor.element_count()));
}

// Ordinary scales that are all zero do not count, since they are a dead layer.
void count_dead_scales(Checkpoint& checkpoint, const Tensor& scale, const Tensor& original) {
  constexpr double zero_byte_exponent = 0x1p-127;
  constexpr double nearly_all = 0.9999;
  const std::optional<double> largest = checkpoint.metric(scale, "max_abs");
  if (!largest) return;
  const bool are_zero_bytes = *largest > 0 && *largest <= zero_byte_exponent;
  const bool are_all_zero = checkpoint.metric(scale, "sparsity") >= nearly_all;
  const double erasing = are_all_zero ? 0 : checkpoint.metric(original, "erasing_scales").value_or(0);
  checkpoint.set_metric(scale, "dead_scales", are_zero_bytes ? static_cast<double>(scale.element_count()) : erasing);
}

}  // namespace

AnalyzerSpec Scales::spec() {
  return {.id = "scales",
          .description = "Whether the scales of an FP8 weight are zero where its codes are not",
          .metrics = {{"erasing_scales", "At least this many scales are zero over codes that are not"},
                      {"dead_scales", "erasing_scales, or all scales if they are exponents of zero bytes",
                       LENS_METRIC_DERIVED | LENS_METRIC_COUNT}},
          .uses = {"sparsity", "max_abs"},
          .tags = {tag::block_scale, tag::codes, tag::packed}};
}

void Scales::finish_checkpoint(Checkpoint& checkpoint) {
  const auto is_scale = [](const Tensor& tensor) {
    return tensor.bucket() == bucket::quant_scale || tensor.has_tag(tag::block_scale);
  };
  if (std::ranges::none_of(checkpoint.tensors(), is_scale)) return;
  const std::vector<Member> members = checkpoint.members();
  std::map<std::uint64_t, const Member*> codes_of;
  for (const Member& part : members) {
    if (part.has_tag(tag::codes) && !part.has_tag(tag::packed)) codes_of[part.part_of()] = &part;
  }
  for (const Member& scale : members) {
    const auto codes = codes_of.find(scale.part_of());
    if (!is_wide_block_scale(scale) || codes == codes_of.end() || scale.part_of() >= members.size()) continue;
    const std::optional<double> zero_scales = zero_count(checkpoint, scale);
    const std::optional<double> zero_codes = zero_count(checkpoint, *codes->second);
    if (!zero_scales || !zero_codes || !members[scale.part_of()].is_readable()) continue;
    const double zero_blocks = std::floor(*zero_codes / smallest_block(*codes->second, scale));
    checkpoint.set_metric(scale, "erasing_scales", std::max(0.0, *zero_scales - zero_blocks));
  }
  for (const Member& scale : members) {
    if (is_scale(scale)) count_dead_scales(checkpoint, scale, scale.is_alias() ? members[scale.alias_of()] : scale);
  }
}

}  // namespace lens::quantization
