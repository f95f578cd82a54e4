// The shards of torch's HuggingFaceStorageWriter with save_distributed: safetensors files that each hold a rank's part.
#pragma once

#include "formats/dcp/names.hpp"
#include "formats/dcp/plan.hpp"

namespace dcp::hugging_face {

// "shard-00002-model-00001-of-00003.safetensors"
bool is_shard(std::string_view name);

// What the headers of the folder's shards promise together. The global shapes are not stored, but inferred.
Plan read_shards(const Folder& folder, lens::Catalog& catalog);

}  // namespace dcp::hugging_face
