#include <doctest/doctest.h>
#include <hwy/targets.h>

#if HWY_ARCH_X86_64 && __has_include(<sys/platform/x86.h>)
#include "lib/vector_targets/targets.hpp"

TEST_CASE("plugins find the targets that Highway finds") {
  constexpr std::int64_t known = HWY_SSSE3 | HWY_SSE4 | HWY_AVX2 | HWY_AVX3;
  CHECK((lens::active_vector_targets() & known) == (hwy::SupportedTargets() & known));
}
#endif
