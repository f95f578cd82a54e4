#include "catalog/checkpoint.hpp"

#include "catalog/geometry.hpp"

namespace lens::core {

void Checkpoint::add_failure(const Error& error) {
  const auto same = [&](const Error& known) { return std::string_view(known.what()) == error.what(); };
  if (std::none_of(failures.begin(), failures.end(), same)) failures.push_back(error);
}

void Checkpoint::close() {
  for (Tensor& tensor : tensors) tensor.pieces = std::vector<Piece>();
  open.reset();
}

std::uint64_t Checkpoint::size_bytes() const {
  std::uint64_t total = 0;
  for (const auto& [file, size] : file_sizes) total += size;
  return total;
}

std::uint64_t Checkpoint::parameter_count() const {
  std::uint64_t total = 0;
  for (const Tensor& tensor : tensors) {
    if (!tensor.is_alias() && tensor.bucket != "optimizer") total += std::min(tensor.element_count, unknown - total);
  }
  return total;
}

TensorInfos::TensorInfos(const std::vector<Tensor>& tensors) {
  infos_.reserve(tensors.size());
  for (const Tensor& tensor : tensors) {
    std::uint32_t flags = 0;
    if (tensor.is_alias()) flags |= LENS_INFO_ALIAS;
    if (tensor.in_global) flags |= LENS_INFO_IN_GLOBAL;
    if (tensor.is_floating()) flags |= LENS_INFO_FLOATING;
    infos_.push_back({sizeof(lens_tensor_info), flags, infos_.size(), to_c(tensor.name), to_c(tensor.dtype_name),
                      tensor.dtype, static_cast<std::uint32_t>(tensor.shape.size()), tensor.shape.data(),
                      tensor.element_count, to_c(tensor.bucket), to_c(tensor.component), to_c(tensor.role),
                      to_c(tensor.tags), tensor.layer, nullptr, {}});
    pointers_.push_back(&infos_.back());
  }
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
    const FileRange range = storage.source->in_file(offset, tensor.unit_bytes());
    return {storage.source->name(), range.is_verbatim ? range.offset : unknown};
  }
  return {};
}

}  // namespace lens::core
