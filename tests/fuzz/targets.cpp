#include "targets.hpp"

#include <array>
#include <cstdio>
#include <cstdlib>

#include "host.hpp"

namespace lens::fuzz {

std::span<const FuzzTarget> all_targets() {
  // The host recognises a format by its content, so the targets of formats differ in their corpus alone.
  static constexpr std::array<FuzzTarget, 20> targets{{{"safetensors", fuzz_checkpoint},
                                                       {"pth", fuzz_checkpoint},
                                                       {"dcp", fuzz_checkpoint},
                                                       {"numpy", fuzz_checkpoint},
                                                       {"joblib", fuzz_checkpoint},
                                                       {"gguf", fuzz_checkpoint},
                                                       {"orbax", fuzz_checkpoint},
                                                       {"hdf5", fuzz_hdf5},
                                                       {"onnx", fuzz_checkpoint},
                                                       {"flax", fuzz_checkpoint},
                                                       {"archive", fuzz_checkpoint},
                                                       {"folder", fuzz_checkpoint},
                                                       {"ranks", fuzz_checkpoint},
                                                       {"quantization", fuzz_checkpoint},
                                                       {"config", fuzz_config},
                                                       {"manifest", fuzz_manifest},
                                                       {"proof", fuzz_proof},
                                                       {"secrets", fuzz_secrets},
                                                       {"remote", fuzz_remote},
                                                       {"stores", fuzz_stores}}};
  return targets;
}

bool run_target(const FuzzTarget& target, std::string_view input) {
  try {
    return target.run(unpack_files(input));
  } catch (const Error& error) {
    require_refusal(error);
    return false;
  } catch (const std::exception& error) {
    fail(std::string("an exception escaped: ") + error.what());
  }
}

void fail(std::string_view cause) {
  std::fprintf(stderr, "FAILURE: %.*s\n", static_cast<int>(cause.size()), cause.data());
  std::abort();
}

}  // namespace lens::fuzz
