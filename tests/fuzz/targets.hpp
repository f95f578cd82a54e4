// A target takes any bytes. It may refuse them, but a crash, a fault of a plugin or a foreign exception is a failure.
#pragma once

#include <span>

#include "files.hpp"

namespace lens::fuzz {

struct FuzzTarget {
  std::string_view name;  // also of its folder in corpus/
  // Whether the input was taken as valid.
  bool (*run)(const Files&);
};

std::span<const FuzzTarget> all_targets();
bool run_target(const FuzzTarget& target, std::string_view input);

[[noreturn]] void fail(std::string_view cause);

bool fuzz_checkpoint(const Files& files);
bool fuzz_hdf5(const Files& files);
bool fuzz_config(const Files& files);
bool fuzz_manifest(const Files& files);
bool fuzz_proof(const Files& files);
bool fuzz_secrets(const Files& files);
bool fuzz_remote(const Files& files);
bool fuzz_stores(const Files& files);

}  // namespace lens::fuzz
