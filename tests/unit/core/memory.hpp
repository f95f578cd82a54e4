// A transport, a format and an analyzer on the public SDK, with which a test scans bytes that it describes itself.
#pragma once

#include <lens/sdk/format.hpp>

#include "catalog/open_files.hpp"

namespace lens::core {

using Describe = std::function<void(const lens::Source& file, lens::Catalog& catalog)>;

// A remote file is read through the host's header cache and read-ahead.
enum class Distance { local, remote };

// Called on the host's threads.
struct Hooks {
  std::function<void()> before_merge = [] {};  // of a slab into those before it
  std::function<void(std::uint64_t offset, std::size_t length)> before_read = [](auto...) {};
  std::function<void(std::uint64_t offset, std::size_t length)> prefetch = [](auto...) {};
  bool reads_whole = false;  // adds two metrics: the fingerprints of a first and a second whole reading
};

// Every tensor that is read has the `fingerprint` of its bytes as its only metric.
Checkpoint scan_memory(std::string_view file, const Describe& describe, unsigned workers = 1,
                       Distance distance = Distance::local, const Hooks* hooks = nullptr);

// Their CRC-32, by zlib.
std::uint32_t fingerprint(std::string_view bytes);

std::string deflated(std::string_view bytes);

}  // namespace lens::core
