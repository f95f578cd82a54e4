// LENS_FUZZ_TARGET names the target.
#include <cstdlib>

#include "host.hpp"
#include "mutations.hpp"
#include "targets.hpp"

namespace {

const lens::fuzz::FuzzTarget* chosen = nullptr;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  const char* name = std::getenv("LENS_FUZZ_TARGET");
  for (const lens::fuzz::FuzzTarget& target : lens::fuzz::all_targets()) {
    if (name != nullptr && target.name == name) chosen = &target;
  }
  if (chosen == nullptr) lens::fuzz::fail("set LENS_FUZZ_TARGET to the name of a folder in tests/fuzz/corpus");
  lens::fuzz::Analysis::in_full();
  lens::fuzz::Analysis::by_hashes();
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  lens::fuzz::run_target(*chosen, {reinterpret_cast<const char*>(data), size});
  return 0;
}

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t max_size);

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t max_size,
                                               unsigned seed) {
  if (seed % 2 == 0) return LLVMFuzzerMutate(data, size, max_size);
  char* bytes = reinterpret_cast<char*>(data);
  return lens::fuzz::mutated({bytes, size}, seed).copy(bytes, max_size);
}
// NOLINTEND(readability-identifier-naming)
