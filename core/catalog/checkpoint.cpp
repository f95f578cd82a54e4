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
  while (!derived.empty() && derived.back().is_view()) derived.pop_back();
  open.reset();
}

std::uint64_t Checkpoint::size_bytes() const {
  std::uint64_t total = 0;
  for (const auto& [file, size] : file_sizes) total += size;
  return total;
}

std::uint64_t Checkpoint::parameter_count() const {
  std::uint64_t total = 0;
  for (std::size_t i = 0; i < tensors.size() + derived.size(); ++i) {
    const Tensor& tensor = at(i);
    if (tensor.is_alias() || tensor.is_side || tensor.bucket == "optimizer" || tensor.part_of != no_tensor) continue;
    total += std::min(tensor.element_count, unknown - total);
  }
  return total;
}

std::uint64_t Checkpoint::stored_bytes(std::size_t index) const {
  const Tensor& tensor = at(index);
  if (!tensor.derivation || tensor.is_view()) return tensor.stored_bytes();
  std::uint64_t total = 0;
  for (const std::size_t part : tensor.derivation->inputs) total += at(part).stored_bytes();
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

void describe_member(const Checkpoint& checkpoint, const lens_tensor_info& info, lens_member& out) {
  const std::size_t index = info.index;
  const Tensor& tensor = checkpoint.at(index);
  lens_member member{out.struct_size, 0,
                     &info,           checkpoint.stored_bytes(index),
                     tensor.alias_of, to_c(tensor.scheme_or_packed_type()),
                     tensor.part_of,  to_c(tensor.note)};
  if (checkpoint.is_readable(index)) member.flags |= LENS_MEMBER_READABLE;
  if (tensor.included) member.flags |= LENS_MEMBER_INCLUDED;
  if (tensor.excluded) member.flags |= LENS_MEMBER_EXCLUDED;
  if (tensor.state == TensorState::lost) member.flags |= LENS_MEMBER_LOST;
  if (checkpoint.at(checkpoint.roots_of(index).front()).is_side) member.flags |= LENS_MEMBER_SIDE;
  std::memcpy(&out, &member, std::min<std::size_t>(out.struct_size, sizeof member));
}

bool describe_fact(const std::vector<Fact>& facts, std::size_t index, lens_str& key, lens_str& json) {
  if (index >= facts.size()) return false;
  key = to_c(facts[index].key);
  json = to_c(facts[index].json);
  return true;
}

TensorInfos::TensorInfos(const std::vector<Tensor>& tensors) {
  infos_.reserve(tensors.size());
  for (const Tensor& tensor : tensors) pointers_.push_back(&infos_.emplace_back(info_of(tensor, infos_.size())));
}

TensorInfos::TensorInfos(const Checkpoint& checkpoint, const std::vector<std::size_t>& indexes) {
  infos_.reserve(indexes.size());
  for (const std::size_t index : indexes)
    pointers_.push_back(&infos_.emplace_back(info_of(checkpoint.at(index), infos_.size())));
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
