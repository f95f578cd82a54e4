// A transport, a format and an analyzer on the public SDK, with which a test scans bytes that it describes itself.
#pragma once

#include <lens/sdk/format.hpp>

#include "catalog/checkpoint.hpp"

namespace lens::core {

using Describe = std::function<void(const lens::Source& file, lens::Catalog& catalog)>;

// A remote file is read through the host's header cache and read-ahead.
enum class Distance { local, remote };

// Every tensor that is read has the `fingerprint` of its bytes as its only metric. `before_merge` is called for each
// slab that is merged into those before it.
Checkpoint scan_memory(
    std::string_view file, const Describe& describe, unsigned workers = 1, Distance distance = Distance::local,
    const std::function<void()>& before_merge = [] {});

// Their CRC-32, by zlib.
std::uint32_t fingerprint(std::string_view bytes);

std::string deflated(std::string_view bytes);

}  // namespace lens::core
