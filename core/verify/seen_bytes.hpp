#pragma once

#include "catalog/open_files.hpp"
#include "support/buffer.hpp"

namespace lens::core {

// Hands over a range that lies within the file, in steps that stay in the cache.
void read_in_steps(FileSource& file, std::uint64_t offset, std::uint64_t length, Buffer& buffer,
                   const std::function<void(const std::byte* bytes, std::size_t count)>& take);

// Adds a checksum of the bytes at fault to the key of each mismatch that a format has reported, so that a baseline
// accepts it for that content alone.
void key_mismatches_by_content(Checkpoint& checkpoint);

// Whether a finding says that the file is cut or gone, so that it needs no second proof.
bool is_known_to_be_lost(const Checkpoint& checkpoint, std::string_view file);

}  // namespace lens::core
