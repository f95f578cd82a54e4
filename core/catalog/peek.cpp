#include "catalog/peek.hpp"

#include "catalog/storage.hpp"
#include "model/geometry.hpp"

namespace lens::core {
namespace {

template <class Stored>
Stored stored_at(const std::byte* bytes) {
  Stored value{};
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

double value_at(lens_dtype dtype, const std::byte* bytes) {
  if (dtype == LENS_F64) return stored_at<double>(bytes);
  return dtype == LENS_F32 ? stored_at<float>(bytes) : pattern_value(dtype, stored_at<std::uint16_t>(bytes));
}

bool is_plain(const Tensor& tensor) {
  return tensor.state == TensorState::stored && tensor.is_floating() && !tensor.callbacks && tensor.unit_bytes() >= 2 &&
         tensor.pieces.size() == 1 && tensor.pieces.front().extent.empty();
}

}  // namespace

std::size_t peek_values(const Tensor& tensor, std::span<double> values) {
  if (!is_plain(tensor)) return 0;
  try {
    const Piece& piece = tensor.pieces.front();
    const Extent& extent = piece.storage->exact();
    const Layout& layout = piece.storage->layout_or(piece.layout);
    const bool is_row_major = layout.strides.empty() ||
                              (layout.strides.size() == tensor.shape.size() && is_dense(tensor.shape, layout.strides));
    if (!is_row_major || (extent.flags & LENS_STORAGE_BIG_ENDIAN) != 0) return 0;
    const std::size_t count = std::min<std::uint64_t>(values.size(), element_count(tensor.shape));
    std::vector<std::byte> bytes(count * tensor.unit_bytes());
    if (!extent.fits() || checked_add(layout.offset, bytes.size()) > extent.length) return 0;
    if (extent.source->read_some(extent.offset + layout.offset, bytes.data(), bytes.size()) < bytes.size()) return 0;
    for (std::size_t i = 0; i < count; ++i) values[i] = value_at(tensor.dtype, &bytes[i * tensor.unit_bytes()]);
    return count;
  } catch (const Error& error) {
    if (error.status() != LENS_DAMAGED && error.status() != LENS_UNSUPPORTED) throw;
    return 0;
  }
}

}  // namespace lens::core
