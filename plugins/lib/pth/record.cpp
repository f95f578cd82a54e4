#include "lib/pth/record.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace pth {
namespace {

constexpr std::uint64_t max_loaded_bytes = 1U << 30;

lens::Storage storage_of(const Record& record, const lens::Source& source, std::uint64_t offset, std::uint64_t length) {
  const std::uint32_t crc = record.member.crc;
  return {source, offset,
          length, crc != 0 ? LENS_CHECKSUM_CRC32 : LENS_CHECKSUM_NONE,
          crc,    record.is_big_endian ? std::uint32_t{LENS_STORAGE_BIG_ENDIAN} : 0};
}

lens::Storage locate(const Record& record) {
  const zip::Member& member = record.member;
  if (record.legacy_count != lens::unknown) {
    std::uint64_t count = 0;
    record.file.read(member.header_offset, &count, sizeof count);
    if (count != record.legacy_count) {
      throw lens::damaged(fmt::format("the storage at byte {} declares {} elements where the pickle says {}",
                                      member.header_offset, count, record.legacy_count));
    }
  }
  if (member.method != zip::stored || member.is_encrypted()) {
    return storage_of(record, zip::open(record.file, member), 0, member.size_bytes);
  }
  return storage_of(record, record.file, zip::locate(record.file, member), member.size_bytes);
}

void check_crc(const zip::Member& member, std::uint32_t computed) {
  if (computed != member.crc) throw ChecksumMismatch(member, computed);
}

std::string gather(std::string_view storage, const torch::View& view) {
  const std::size_t width = view.type->bytes();
  std::string elements(torch::element_count(view.shape) * width, '\0');
  torch::Shape index(view.shape.size());
  std::uint64_t from = view.offset;
  for (std::size_t to = 0; to < elements.size(); to += width) {
    storage.copy(elements.data() + to, width, from * width);
    for (std::size_t axis = index.size(); axis-- > 0;) {
      from += view.strides[axis];
      if (++index[axis] < view.shape[axis]) break;
      from -= index[axis] * view.strides[axis];
      index[axis] = 0;
    }
  }
  return elements;
}

}  // namespace

lens::StorageId Record::add_to(lens::Catalog& catalog) const {
  const bool is_located = member.data_offset != lens::unknown && legacy_count == lens::unknown;
  if (is_located || member.method != zip::stored || member.is_encrypted()) return catalog.add(locate(*this));
  return catalog.add(storage_of(*this, file, member.header_offset, member.end_offset - member.header_offset),
                     [record = *this] { return lens::Location{locate(record)}; });
}

void Record::verify() const {
  if (member.crc == 0) return;
  const lens::Source content = zip::open(file, member);
  check_crc(member, zip::crc32(content));
  content.rest();
}

ChecksumMismatch::ChecksumMismatch(const zip::Member& member, std::uint32_t computed)
    : lens::Error(LENS_DAMAGED,
                  fmt::format("'{}' has CRC-32 {:08x} where {:08x} was saved, so its bytes changed after the save",
                              member.name, computed, member.crc)),
      offset_bytes(member.header_offset),
      length_bytes(member.end_offset - member.header_offset) {}

void StoredView::check_loadable() const {
  if (view.is_negated || view.is_conjugated || view.type->coding != torch::Coding::plain) {
    throw lens::unsupported("it is made from a tensor that is itself encoded");
  }
  if (record.member.size_bytes > max_loaded_bytes || count() > max_loaded_bytes / view.type->bytes()) {
    throw lens::unsupported("it is made from a tensor above the limit of 1 GiB");
  }
}

std::string StoredView::load() const {
  check_loadable();
  const lens::Storage storage = locate(record);
  std::string bytes = storage.source.read(storage.offset_bytes, storage.length_bytes);
  storage.source.rest();
  if (record.member.crc != 0) check_crc(record.member, zip::crc32(bytes));
  if (!view.is_row_major() || view.offset != 0) bytes = gather(bytes, view);
  bytes.resize(count() * view.type->bytes());
  if (record.is_big_endian) {
    const std::size_t width = view.type->bytes() / (lens::traits(view.type->dtype).kind == lens::Kind::complex ? 2 : 1);
    for (std::size_t at = 0; at < bytes.size(); at += width) std::reverse(&bytes[at], &bytes[at] + width);
  }
  return bytes;
}

}  // namespace pth
