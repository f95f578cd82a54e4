// What reading has shown about a checkpoint's bytes. It is plain data, so that several ranks can pool theirs.
#pragma once

#include "catalog/open_files.hpp"
#include "scan/storage_scan.hpp"

namespace lens::core {

// Tensors and storages are named by their positions in the checkpoint.
struct Outcome {
  struct Failure {
    std::size_t tensor = 0;
    std::uint64_t slab = 0;
    std::size_t storage = SIZE_MAX;
    lens_status status = LENS_OK;
    std::string message = {};

    auto fields() { return std::tie(tensor, slab, storage, status, message); }
  };

  struct Checksum {
    std::size_t storage = 0;
    ChecksumResult::Verdict verdict = ChecksumResult::Verdict::none;
    std::uint64_t covered_bytes = 0;
    lens_status status = LENS_OK;  // of reading the rest of the storage
    std::string message = {};      // of that failure, or of the mismatch, whose place follows
    std::string file = {};
    std::uint64_t offset = unknown;
    std::uint64_t length = unknown;
    std::string key = {};  // of a mismatch: what was read, so that a baseline accepts no other content

    auto fields() { return std::tie(storage, verdict, covered_bytes, status, message, file, offset, length, key); }
  };

  // The first element in which a copy differs from its tensor.
  struct Difference {
    std::size_t tensor = 0;
    std::size_t copy = 0;
    std::uint64_t element = 0;

    auto fields() { return std::tie(tensor, copy, element); }
  };

  std::vector<std::size_t> tensors;  // that were to be read
  std::vector<Failure> failures;
  std::vector<Checksum> checksums;
  std::vector<Difference> differences;

  auto fields() { return std::tie(tensors, failures, checksums, differences); }
  void add(Outcome more);
  void add_checksum(const StorageScan& scan);
};

// Sets each tensor's state, and adds findings for failures, checksums and copies that differ.
void record_outcome(Checkpoint& checkpoint, const Outcome& outcome, unsigned workers);

}  // namespace lens::core
