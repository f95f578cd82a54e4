// A checkpoint's tensors and metadata, as plugins see them.
#pragma once

#include "model/checkpoint.hpp"

namespace lens::core {

lens_tensor_info info_of(const Tensor& tensor, std::size_t index);
void describe_member(const Checkpoint& checkpoint, const lens_tensor_info& info, lens_member& out);
bool describe_metadata(const std::vector<MetadataEntry>& metadata, std::size_t index, lens_str& key, lens_str& json);
void describe_document(const Checkpoint& checkpoint, std::size_t index, lens_document& out);

// The C view of a checkpoint's tensors, as they are now.
class TensorInfos {
 public:
  TensorInfos(const Checkpoint& checkpoint, const std::vector<std::size_t>& indexes, unsigned workers);
  // The stored tensors and the quantized weights.
  static TensorInfos of_members(const Checkpoint& checkpoint, unsigned workers);

  [[nodiscard]] const std::vector<const lens_tensor_info*>& pointers() const { return pointers_; }

 private:
  std::unique_ptr<lens_tensor_info[]> infos_;
  std::vector<const lens_tensor_info*> pointers_;
};

}  // namespace lens::core
