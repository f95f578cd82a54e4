#include "catalog/checkpoint.hpp"

#include "catalog/geometry.hpp"

namespace lens::core {

std::vector<std::size_t> Checkpoint::roots_of(std::size_t index) const {
  if (!at(index).derivation) return {untied(index)};
  std::vector<std::size_t> roots;
  for (const std::size_t input : at(index).derivation->inputs) {
    for (const std::size_t root : roots_of(input)) roots.push_back(root);
  }
  return roots;
}

bool Checkpoint::is_readable(std::size_t index) const {
  const Tensor& tensor = at(untied(index));
  if (!tensor.is_readable() || !tensor.derivation) return tensor.is_readable();
  const std::vector<std::size_t>& inputs = tensor.derivation->inputs;
  return std::all_of(inputs.begin(), inputs.end(), [&](std::size_t input) { return is_readable(input); });
}

void Checkpoint::add_failure(const Error& error) {
  const auto same = [&](const Error& known) { return std::string_view(known.what()) == error.what(); };
  if (std::none_of(failures.begin(), failures.end(), same)) failures.push_back(error);
}

void Checkpoint::close() {
  for (Tensor& tensor : tensors) tensor.pieces = std::vector<Piece>();
  derived.clear();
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

lens_tensor_info info_of(const Tensor& tensor, std::size_t index) {
  std::uint32_t flags = 0;
  if (tensor.is_alias()) flags |= LENS_INFO_ALIAS;
  if (tensor.in_global) flags |= LENS_INFO_IN_GLOBAL;
  if (tensor.is_floating()) flags |= LENS_INFO_FLOATING;
  return {sizeof(lens_tensor_info),
          flags,
          index,
          to_c(tensor.name),
          to_c(tensor.dtype_name),
          tensor.dtype,
          static_cast<std::uint32_t>(tensor.shape.size()),
          tensor.shape.data(),
          tensor.element_count,
          to_c(tensor.bucket),
          to_c(tensor.component),
          to_c(tensor.role),
          to_c(tensor.tags),
          tensor.layer,
          nullptr,
          {}};
}

TensorInfos::TensorInfos(const std::vector<Tensor>& tensors) {
  infos_.reserve(tensors.size());
  for (const Tensor& tensor : tensors) pointers_.push_back(&infos_.emplace_back(info_of(tensor, infos_.size())));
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
