// GGUF, the format of llama.cpp and other programs on ggml.
#include <lens/sdk/export.hpp>

#include "split.hpp"
#include "tensors.hpp"

namespace lens::gguf {
namespace {

// What llama.cpp's converters write with --vocab-only. Data after the header would belong to a table that was lost.
bool is_only_vocabulary(const Source& source, const Header& header) {
  return header.has_vocabulary && header.entries.empty() && !header.fault && source.size() <= header.data_offset &&
         header.split.tensor_count.value_or(0) == 0;
}

struct Gguf {
  static constexpr const char* id = "gguf";
  static constexpr const char* description = "A GGUF file, or any shard of a split one";
  static constexpr std::array file_types{file_names::gguf};

  static void describe(const Target& target, Catalog& catalog) {
    const Header header = read_header(target.source());
    if (is_shard(target, header)) {
      describe_shards(target, header, catalog);
    } else {
      Model(catalog).add(target.source(), header);
      add_document(target.source(), header, true, catalog);
      if (is_only_vocabulary(target.source(), header)) catalog.mark_side();
    }
  }
};

}  // namespace
}  // namespace lens::gguf

LENS_PLUGIN("gguf", "Reads GGUF files, and decodes their block types", lens::format<lens::gguf::Gguf>())
