#include "lib/pickle/limits.hpp"

#include <fmt/core.h>
#include <sys/resource.h>

#include <algorithm>

namespace pickle {

std::uint64_t share_of_process_limit() {
  static const std::uint64_t share = [] {
    rlimit data{RLIM_INFINITY, RLIM_INFINITY};
    rlimit address_space = data;
    getrlimit(RLIMIT_DATA, &data);
    getrlimit(RLIMIT_AS, &address_space);
    return std::min(data.rlim_cur, address_space.rlim_cur) / 8 * 3;
  }();
  return share;
}

TooLarge TooLarge::objects(std::uint64_t limit_bytes) {
  if (limit_bytes == share_of_process_limit()) {
    return TooLarge(
        fmt::format("out of memory: the pickle's objects need more than the limit of {} MiB, their share of what the "
                    "process may take. Raise the memory limit, or save the weights on their own.",
                    limit_bytes >> 20));
  }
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
