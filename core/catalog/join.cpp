#include "catalog/join.hpp"

#include "model/geometry.hpp"

namespace lens::core {
namespace {

bool is_all_of_it(const Slice& slice, const Shape& shape) {
  const lens_slice& place = slice.place;
  if (slice.source->shape != shape) return false;
  return place.extent != nullptr ? std::ranges::equal(shape, std::span(place.extent, shape.size()))
                                 : place.count == element_count(shape);
}

const Piece& only_piece(const Tensor& source) {
  if (source.callbacks || source.pieces.size() != 1 || !source.pieces.front().extent.empty())
    throw unsupported(fmt::format("its parts are stored as {} in a way that cannot be joined", source.dtype_name));
  return source.pieces.front();
}

std::uint64_t offset_of(const Tensor& source, std::uint64_t element) {
  return checked_add(only_piece(source).layout.offset, checked_multiply(element, source.unit_bytes()));
}

void add_box(const Tensor& source, const lens_slice& place, std::size_t rank, std::vector<Piece>& pieces) {
  const Shape extent(place.extent, place.extent + rank);
  if (contains(extent, 0U)) return;
  const Piece& whole = only_piece(source);
  Shape strides = whole.layout.strides.empty() ? dense_strides(source.shape) : whole.layout.strides;
  if (source.shape.size() != rank || strides.size() != rank) throw damaged("its parts differ in their number of axes");
  std::uint64_t first = 0;
  for (std::size_t axis = 0; axis < rank; ++axis) {
    if (checked_add(place.from_origin[axis], extent[axis]) > source.shape[axis]) throw damaged("a part is too small");
    first = checked_add(first, checked_multiply(place.from_origin[axis], strides[axis]));
  }
  pieces.push_back({whole.storage,
                    {offset_of(source, first), std::move(strides)},
                    {place.to_origin, place.to_origin + rank},
                    extent});
}

void add_run(const Tensor& source, const lens_slice& place, const Shape& shape, std::vector<Piece>& pieces) {
  if (place.count == 0) return;
  const Piece& whole = only_piece(source);
  if (checked_add(place.from_element, place.count) > element_count(source.shape) ||
      checked_add(place.to_element, place.count) > element_count(shape)) {
    throw damaged("a part is too small, or too large");
  }
  if (whole.layout.strides.size() > source.shape.size() || !is_dense(source.shape, whole.layout.strides))
    throw unsupported("its parts are strided views, which cannot be joined end to end");
  std::uint64_t from = place.from_element;
  for (Box& box : boxes_of_range(place.to_element, place.count, shape)) {
    const std::uint64_t first = std::exchange(from, from + element_count(box.extent));
    pieces.push_back({whole.storage, {offset_of(source, first)}, std::move(box.origin), std::move(box.extent)});
  }
}

void add_slice(const Slice& slice, const Shape& shape, Copy& to) {
  if (slice.source->dtype != to.dtype) {
    throw damaged(
        fmt::format("its parts differ in their dtypes, {} and {}", traits(to.dtype).name, slice.source->dtype_name));
  }
  if (slice.place.extent != nullptr) return add_box(*slice.source, slice.place, shape.size(), to.pieces);
  add_run(*slice.source, slice.place, shape, to.pieces);
}

}  // namespace

Tensor joined_tensor(std::string name, Shape shape, std::span<const Slice> slices, std::vector<Finding>& findings) {
  const auto is_value = [](const Slice& slice) { return slice.place.copy == 0; };
  const auto first = std::ranges::find_if(slices, is_value);
  if (first == slices.end()) throw plugin_error(fmt::format("no slice holds the values of '{}'", name));
  Tensor tensor = *first->source;
  tensor.name = std::move(name);
  tensor.shape = std::move(shape);
  for (const Slice& slice : slices) {
    const Tensor& source = *slice.source;
    // A copy that has no data, or cannot be decoded, must not pass for checked. One that is lost has a finding.
    if (source.state == TensorState::stored || (!is_value(slice) && source.state == TensorState::lost)) continue;
    tensor.state = source.state;
    tensor.note = source.state == TensorState::lost ? std::string(slice.file) : *source.note;
    tensor.pieces.clear();
    return tensor;
  }
  std::string_view file;
  try {
    if (tensor.shape.size() > LENS_MAX_RANK) throw unsupported("it has too many axes");
    if (slices.size() == 1 && is_all_of_it(*first, tensor.shape)) return tensor;
    std::map<std::uint32_t, Copy> copies;
    for (const Slice& slice : slices) {
      if (slice.source->state != TensorState::stored) continue;
      file = slice.file;
      add_slice(slice, tensor.shape, copies.try_emplace(slice.place.copy, Copy{slice.source->dtype, {}}).first->second);
    }
    tensor.pieces = std::move(copies.extract(0).mapped().pieces);
    for (auto& [number, copy] : copies) tensor.copies.edit().push_back(std::move(copy));
  } catch (const Error& error) {
    tensor.pieces.clear();
    tensor.state = error.status() == LENS_DAMAGED ? TensorState::lost : TensorState::undecodable;
    tensor.note = error.status() == LENS_DAMAGED ? std::string(file) : error.what();
    // That finding comes to list all that were lost with the file.
    if (error.status() == LENS_DAMAGED && !contains(findings, file, &Finding::file)) {
      findings.push_back({.rule = rule_id::state_mismatch,
                          .message = fmt::format("'{}' cannot be joined: {}", tensor.name, error.what()),
                          .file = std::string(file),
                          .key = "join"});
    }
  }
  return tensor;
}

}  // namespace lens::core
