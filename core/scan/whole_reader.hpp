// The host's side of `lens_tensors`: any tensor, whole, into a plugin's memory.
#pragma once

#include <unordered_map>

#include "catalog/metadata.hpp"
#include "plugins/tensor_infos.hpp"
#include "scan/block.hpp"
#include "scan/cluster.hpp"
#include "scan/reading.hpp"

namespace lens::core {

class WholeReader {
 public:
  // Tensors in `order` are fetched ahead. `turn_to` must then be called for each of them.
  WholeReader(Checkpoint& checkpoint, const Workers& workers, const std::vector<std::size_t>& order = {});
  WholeReader(const WholeReader&) = delete;
  WholeReader& operator=(const WholeReader&) = delete;
  ~WholeReader();

  [[nodiscard]] const lens_tensors* abi() const { return &abi_; }

  void turn_to(std::size_t tensor);

  // The first read that failed since the last call. A plugin may have ignored it.
  struct Failure {
    Error error;
    bool has_finding;  // for the damage that caused it
  };
  std::optional<Failure> take_failure() { return std::exchange(failure_, {}); }

 private:
  struct Space {
    ReadSpace read;
    Block block;
  };

  static WholeReader& from(const lens_tensors* abi) { return *static_cast<WholeReader*>(abi->host_data); }

  [[nodiscard]] const Tensor& tensor(std::size_t index) const;
  std::uint64_t find(std::string_view name);
  void read(std::size_t index, lens_dtype dtype, std::uint64_t held_bytes, const lens_memory& memory);
  void check_readable(std::size_t index) const;
  [[nodiscard]] std::size_t bytes_within_budget(const Tensor& tensor, lens_dtype dtype, std::uint64_t held_bytes) const;
  void fill(std::size_t index, lens_dtype dtype, std::byte* out);
  void copy_slabs(const Reader& reader, const lens_tensor_info& info, lens_dtype dtype, std::byte* out);
  void hold(Source* stream);

  Checkpoint& checkpoint_;
  unsigned threads_;
  const TensorInfos infos_;
  std::unordered_map<std::string_view, std::size_t> by_name_;
  std::optional<Metadata> metadata_;
  std::deque<Space> spaces_{1};
  std::optional<Reading> ahead_;
  std::size_t due_ = no_tensor;  // whose turn it is in `ahead_`, until it is read
  Source* held_stream_ = nullptr;
  std::optional<Failure> failure_;
  lens_tensors abi_;
};

}  // namespace lens::core
