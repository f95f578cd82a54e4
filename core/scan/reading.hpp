// The reading of a checkpoint's selected tensors: in which order, and what went wrong.
#pragma once

#include "catalog/checkpoint.hpp"
#include "io/read_ahead.hpp"
#include "scan/tensor_reader.hpp"

namespace lens::core {

// For all that is fetched ahead of the workers.
inline constexpr std::uint64_t fetch_budget_bytes = 160 << 20;

// The selected tensors that can be read, in the order of their bytes. Tied tensors appear once.
std::vector<std::size_t> in_file_order(const std::vector<Tensor>& tensors);

class Reading {
 public:
  // `order` lists stored tensors, each as often as it will be opened. Remote ones start to be fetched at once.
  Reading(Checkpoint& checkpoint, std::vector<std::size_t> order, unsigned workers, std::uint64_t budget_bytes);

  [[nodiscard]] const std::vector<std::size_t>& order() const { return order_; }
  [[nodiscard]] std::uint64_t total_bytes() const;

  // These three are safe on any thread. Every tensor of `order` must be finished once, whether or not it opened.
  [[nodiscard]] std::unique_ptr<TensorReader> open(std::size_t tensor);
  // Rethrows an error that concerns more than this tensor. Of several, that of the lowest slab is kept.
  void fail(std::size_t tensor, std::uint64_t slab, const Error& error);
  void finish(std::size_t tensor, ReadSpace& space);

  // After all workers have stopped: sets each tensor's state, and adds findings for failures and checksums.
  void conclude();

 private:
  struct Failure {
    std::uint64_t slab;
    StorageError error;
  };

  void report_checksums(FindingGroups& findings);

  Checkpoint& checkpoint_;
  std::vector<std::size_t> order_;
  StorageScans storages_;
  std::optional<ReadAhead> read_ahead_;
  std::mutex mutex_;
  std::map<std::size_t, Failure> failures_;
};

}  // namespace lens::core
