#include "catalog/open_files.hpp"

#include "model/geometry.hpp"

namespace lens::core {

const FileSource* file_holding(const Tensor& tensor) {
  return tensor.pieces.empty() ? nullptr : tensor.pieces.front().storage->declared().in_file().file;
}

Place locate_element(const Tensor& tensor, std::uint64_t element) {
  if (tensor.state != TensorState::read || element >= tensor.element_count) return {};
  const Shape shape = tensor.unit_shape();
  const Box point{coordinates_of(element / tensor.values_per_unit(), shape), Shape(shape.size(), 1)};
  for (const Piece& piece : tensor.pieces) {
    const Box box = piece.origin.empty() ? Box{Shape(shape.size()), shape} : Box{piece.origin, piece.extent};
    if (Box common; !intersect(point, box, common)) continue;
    const Extent& storage = piece.storage->exact();
    const Layout& layout = piece.storage->layout_or(piece.layout);
    const Shape strides = layout.strides.empty() ? dense_strides(box.extent) : layout.strides;
    std::uint64_t offset = storage.offset + layout.offset;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      offset += (point.origin[axis] - box.origin[axis]) * strides[axis] * tensor.unit_bytes();
    }
    const NamedRange range = storage.source->in_named_file(offset, tensor.unit_bytes());
    return {storage.source->name(), range.is_verbatim ? range.offset : unknown};
  }
  return {};
}

}  // namespace lens::core
