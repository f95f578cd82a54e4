#include "plugins/tensor_infos.hpp"

#include <numeric>

#include "support/parallel.hpp"

namespace lens::core {

lens_tensor_info info_of(const Tensor& tensor, std::size_t index) {
  std::uint32_t flags = 0;
  if (tensor.is_alias()) flags |= LENS_INFO_ALIAS;
  if (tensor.in_global) flags |= LENS_INFO_IN_GLOBAL;
  if (tensor.is_floating()) flags |= LENS_INFO_FLOATING;
  if (tensor.is_decoded()) flags |= LENS_INFO_DECODED;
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
  const Tensor& stored =
      checkpoint.at(tensor.derivation ? checkpoint.roots_of(index).front() : checkpoint.untied(index));
  lens_member member{out.struct_size,
                     0,
                     &info,
                     checkpoint.stored_bytes(index),
                     tensor.alias_of,
                     to_c(tensor.scheme_or_packed_type()),
                     tensor.part_of,
                     to_c(*tensor.note),
                     to_c(std::string_view(stored.name).substr(0, stored.prefix_bytes))};
  if (checkpoint.is_readable(index)) member.flags |= LENS_MEMBER_READABLE;
  if (tensor.included) member.flags |= LENS_MEMBER_INCLUDED;
  if (tensor.excluded) member.flags |= LENS_MEMBER_EXCLUDED;
  if (tensor.state == TensorState::lost) member.flags |= LENS_MEMBER_LOST;
  if (stored.is_side) member.flags |= LENS_MEMBER_SIDE;
  std::memcpy(&out, &member, std::min<std::size_t>(out.struct_size, sizeof member));
}

bool describe_metadata(const std::vector<MetadataEntry>& metadata, std::size_t index, lens_str& key, lens_str& json) {
  if (index >= metadata.size()) return false;
  key = to_c(metadata[index].key);
  json = to_c(metadata[index].json);
  return true;
}

void describe_document(const Checkpoint& checkpoint, std::size_t index, lens_document& out) {
  if (index >= checkpoint.documents.size()) return;
  const auto& [flags, name, prefix, file, json] = checkpoint.documents[index];
  const lens_document document{out.struct_size, flags, to_c(name), to_c(prefix), to_c(file), to_c(json)};
  std::memcpy(&out, &document, std::min<std::size_t>(out.struct_size, sizeof document));
}

TensorInfos TensorInfos::of_members(const Checkpoint& checkpoint, unsigned workers) {
  std::vector<std::size_t> members(checkpoint.member_count());
  std::iota(members.begin(), members.end(), 0);
  return {checkpoint, members, workers};
}

TensorInfos::TensorInfos(const Checkpoint& checkpoint, const std::vector<std::size_t>& indexes, unsigned workers)
    : infos_(std::make_unique_for_overwrite<lens_tensor_info[]>(indexes.size())), pointers_(indexes.size()) {
  parallel_for_tensors(indexes.size(), workers,
                       [&](std::size_t i) { pointers_[i] = &(infos_[i] = info_of(checkpoint.at(indexes[i]), i)); });
}

}  // namespace lens::core
