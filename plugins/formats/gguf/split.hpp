// A model in several files, `NAME-00001-of-00003.gguf` and so on. No index lists them.
#pragma once

#include "header.hpp"

namespace lens::gguf {

// Whether the target, which has this header, is one of several shards.
bool is_shard(const Target& target, const Header& header);

// Adds all the shards in their order, whichever of them the target is.
void describe_shards(const Target& target, const Header& header, Catalog& catalog);

}  // namespace lens::gguf
