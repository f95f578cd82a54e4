// Counts the bytes of weights, so that what is tied or shared counts once.
#pragma once

#include <lens/sdk/session.hpp>
#include <span>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace lens::footprint {

struct Share {
  std::uint64_t bytes = 0;
  std::vector<std::uint64_t> part_bytes;  // in the order of `parts_of`
  std::string_view tied_to;               // the weight that was counted in its place, if any
};

// Valid until its checkpoint is concluded.
class ByteCounter {
 public:
  explicit ByteCounter(const Input& input);

  // The largest first, then by name. Empty unless it is a quantized weight.
  [[nodiscard]] std::span<const Member> parts_of(const Member& weight) const;

  // The bytes of this weight that no earlier call has counted.
  Share count(const Member& weight);

 private:
  std::unordered_map<std::uint64_t, std::vector<Member>> parts_;
  std::unordered_map<std::uint64_t, std::string_view> owners_;  // by the first tensor of each tie
};

}  // namespace lens::footprint
