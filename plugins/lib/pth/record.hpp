// Where a storage's bytes are, in either format of torch.save.
#pragma once

#include <string>

#include <lens/sdk/format.hpp>

#include "lib/torch/view.hpp"
#include "lib/zip/zip.hpp"

namespace pth {

struct Record {
  lens::Source file;
  zip::Member member;
  bool is_big_endian = false;
  // The legacy format has no ZIP header before the data, but this number.
  std::uint64_t legacy_count = lens::unknown;

  // Reads nothing unless the member is compressed.
  lens::StorageId add_to(lens::Catalog& catalog) const;
  // Reads it all, for a storage that the host does not scan. Throws ChecksumMismatch.
  void verify() const;
};

class ChecksumMismatch : public lens::Error {
 public:
  ChecksumMismatch(const zip::Member& member, std::uint32_t computed);

  std::uint64_t offset_bytes;
  std::uint64_t length_bytes;
};

// A view whose type is known, and which lies within its record.
struct StoredView {
  Record record;
  torch::View view;

  [[nodiscard]] std::uint64_t count() const { return torch::element_count(view.shape); }
  // For the tensors that others are made from. Row-major and little-endian, after a check of the CRC-32.
  [[nodiscard]] std::string load() const;
  // LENS_UNSUPPORTED if `load` would need too much memory.
  void check_loadable() const;
};

}  // namespace pth
