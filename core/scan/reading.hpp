// One pass over some tensors of a checkpoint: their readers, their checksums, and what went wrong.
#pragma once

#include "catalog/open_files.hpp"
#include "io/read_ahead.hpp"
#include "scan/outcome.hpp"
#include "scan/tensor_reader.hpp"

namespace lens::core {

// For all that is fetched ahead of the workers.
inline constexpr std::uint64_t fetch_budget_bytes = 160 << 20;

// Orders tensors as their bytes lie: files by name, and within a file by offset.
using FilePlace = std::tuple<std::string_view, std::uint64_t, std::uint64_t, std::uint64_t>;
FilePlace file_place(const Checkpoint& checkpoint, std::size_t tensor);

// The compressed stream that holds all of a tensor, if that is known before it is read. For a view of a tensor in
// several streams, the first: views of one tensor are best read one after another.
Source* stream_of(const Checkpoint& checkpoint, std::size_t tensor);

bool is_remote(const Checkpoint& checkpoint, std::size_t tensor);

class Reading {
 public:
  // Verifying a checksum takes all of its storage, of which a tensor may be a small part.
  enum class Checksums { all, if_cheap };

  // `order` lists readable tensors, each as often as it will be opened. Remote ones start to be fetched at once.
  Reading(Checkpoint& checkpoint, const std::vector<std::size_t>& order, unsigned workers, std::uint64_t budget_bytes,
          Checksums checksums = Checksums::all);

  // These three are safe on any thread. Every entry of `order` must be finished once, whether or not it opened.
  [[nodiscard]] std::shared_ptr<const Reader> open(std::size_t tensor);
  // Rethrows an error that concerns more than this tensor. Of several, that of the lowest slab is kept.
  void fail(std::size_t tensor, std::uint64_t slab, const Error& error);
  void finish(std::size_t tensor, ReadSpace& space);

  // Once a tensor is finished, in place of `conclude`: throws if a checksum or a copy contradicts what was read.
  void throw_if_damaged(std::size_t tensor) const;

  // After all workers have stopped.
  [[nodiscard]] Outcome conclude();

 private:
  struct Failure {
    std::uint64_t slab;
    StorageError error;
  };

  // A tensor that is read several times, as the layers of a stack or the parts of a quantized weight are. If it is
  // compressed or remote, it is decoded or fetched once for all of them.
  struct Shared {
    std::mutex mutex;
    std::size_t pending_uses = 0;
    std::shared_ptr<const Reader> reader;
    std::exception_ptr failure;
  };

  void leave_out_unread_views(Checksums checksums, const std::vector<std::size_t>& roots);
  void find_shared(const std::vector<std::size_t>& order);
  std::shared_ptr<const Reader> open_stored(std::size_t root);

  Checkpoint& checkpoint_;
  std::vector<bool> is_read_;  // for each stored tensor
  StorageScans storages_;
  std::map<std::size_t, Shared> shared_;  // by tensor
  std::optional<ReadAhead> read_ahead_;
  std::mutex mutex_;
  std::map<std::size_t, Failure> failures_;
  std::map<std::pair<std::size_t, std::size_t>, std::uint64_t> differences_;  // the first, by tensor and copy
};

}  // namespace lens::core
