#include "footprint.hpp"

#include <algorithm>

namespace lens::footprint {
namespace {

std::uint64_t tie_of(const Member& tensor) { return tensor.alias_of() != unknown ? tensor.alias_of() : tensor.index(); }

}  // namespace

ByteCounter::ByteCounter(const Input& input) {
  for (std::size_t i = 0; i < input.tensor_count(); ++i) {
    if (const Member tensor = input.member(i); tensor.part_of() != unknown) parts_[tensor.part_of()].push_back(tensor);
  }
  for (auto& [weight, parts] : parts_) {
    std::ranges::sort(parts, {}, &Member::name);
    const auto largest = std::ranges::max_element(parts, {}, &Member::stored_bytes);
    std::rotate(parts.begin(), largest, largest + 1);
  }
}

std::span<const Member> ByteCounter::parts_of(const Member& weight) const {
  const auto found = parts_.find(weight.index());
  return found == parts_.end() ? std::span<const Member>() : found->second;
}

Share ByteCounter::count(const Member& weight) {
  Share share;
  const std::span<const Member> parts = parts_of(weight);
  const std::span<const Member> stored = parts.empty() ? std::span(&weight, 1) : parts;
  for (const Member& tensor : stored) {
    const auto [owner, is_new] = owners_.try_emplace(tie_of(tensor), weight.name());
    const std::uint64_t bytes = is_new ? tensor.stored_bytes() : 0;
    share.bytes += bytes;
    if (!parts.empty()) share.part_bytes.push_back(bytes);
    // Weights that share no more than a code table are not tied.
    if (!is_new && &tensor == &stored.front()) share.tied_to = owner->second;
  }
  return share;
}

}  // namespace lens::footprint
