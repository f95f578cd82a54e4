#include "lib/pickle/limits.hpp"

#include <fmt/core.h>

namespace pickle {

TooLarge TooLarge::objects(std::uint64_t limit_bytes) {
  const bool is_whole_gib = limit_bytes % (1 << 30) == 0;
  return TooLarge(fmt::format("the pickle's objects need more than the limit of {} {}. Save the weights on their own.",
                              limit_bytes >> (is_whole_gib ? 30 : 20), is_whole_gib ? "GiB" : "MiB"));
}

TooLarge TooLarge::opcodes() {
  return TooLarge(
      fmt::format("the pickle has more opcodes than the limit of {}. Save the weights on their own.", max_opcodes));
}

TooLarge TooLarge::tensors() {
  return TooLarge("the pickle has more than the limit of 2,000,000 tensors. Save them in several files.");
}

}  // namespace pickle
