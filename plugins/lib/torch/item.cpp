#include "lib/torch/item.hpp"

#include <fmt/core.h>

#include "lib/codecs/memory_source.hpp"
#include "lib/pickle/document.hpp"
#include "lib/torch/view.hpp"
#include "lib/zip/zip.hpp"

namespace torch {
namespace {

constexpr std::size_t first_head_bytes = 1024;
constexpr std::size_t max_head_bytes = 1 << 20;

// The records before the first storage's data.
struct Head {
  zip::Member pickle;
  zip::Member storage;
  bool is_big_endian;
};

std::optional<Head> read_head(const lens::Source& source) {
  std::optional<zip::Member> pickle;
  bool is_big_endian = false;
  for (auto member = zip::read_local_header(source, 0); member;
       member = zip::read_local_header(source, member->end_offset)) {
    const std::string_view name = std::string_view(member->name).substr(member->name.find('/') + 1);
    if (pickle && name.starts_with("data/")) return Head{*pickle, *member, is_big_endian};
    if (!zip::read_to_end(source, *member)) break;
    if (name == "data.pkl") pickle = member;
    if (name == "byteorder") is_big_endian = source.read(member->data_offset, member->stored_bytes) == "big";
  }
  return std::nullopt;
}

Item describe(const lens::Source& source, const Head& head, std::string_view bytes) {
  if (head.pickle.method != zip::stored || head.storage.method != zip::stored) {
    throw lens::unsupported("the item's members are compressed");
  }
  const std::string_view pickled = bytes.substr(head.pickle.data_offset, head.pickle.stored_bytes);
  if (head.pickle.crc != 0 && zip::crc32(pickled) != head.pickle.crc) {
    throw lens::damaged("the item's data.pkl does not match its CRC-32");
  }
  const codecs::MemorySource memory{std::string(pickled)};
  pickle::Input input(memory.source(), 0);
  pickle::Document document;
  auto view = read_view(Call::of(document.load(input)));
  if (!view || view->quantizer != nullptr || view->is_negated || view->is_conjugated) {
    throw lens::unsupported("the item is not a plain strided tensor");
  }
  const StorageRef ref = read_storage(*view->storage);
  const ElementType* type = view->type != nullptr ? view->type : ref.type;
  if (!head.storage.name.ends_with(fmt::format("/data/{}", ref.key))) {
    throw lens::damaged("the item's first storage is not that of its tensor");
  }
  if (lens::checked_multiply(view->end(), type->bytes()) > ref.size_bytes) {
    throw lens::damaged("the item's tensor reaches past the end of its storage");
  }

  lens::Storage storage{source, head.storage.data_offset, ref.size_bytes, LENS_CHECKSUM_CRC32, head.storage.crc};
  if (head.is_big_endian) storage.flags |= LENS_STORAGE_BIG_ENDIAN;
  if (head.storage.has_descriptor()) {
    storage.flags |= LENS_STORAGE_CHECKSUM_IN_SOURCE;
    storage.checksum = lens::checked_add(storage.offset_bytes + zip::descriptor_signature.size(), ref.size_bytes);
  } else if (head.storage.crc == 0) {
    storage.checksum_kind = LENS_CHECKSUM_NONE;
  }
  const std::uint64_t offset_bytes = view->end() == 0 ? 0 : view->offset * type->bytes();
  return {type, std::move(view->shape), storage, {offset_bytes, std::move(view->strides)}};
}

}  // namespace

Item read_item(const lens::Source& source) {
  std::string bytes;
  for (std::size_t wanted = first_head_bytes; wanted <= max_head_bytes; wanted *= 4) {
    bytes += source.read_some(bytes.size(), wanted - bytes.size());
    if (!bytes.starts_with(zip::local_signature)) throw lens::damaged("the item does not begin with a ZIP header");
    if (const auto head = read_head(codecs::MemorySource(bytes).source())) return describe(source, *head, bytes);
    if (bytes.size() < wanted) break;
  }
  throw lens::damaged("the item's ZIP records lead to no tensor data");
}

}  // namespace torch
