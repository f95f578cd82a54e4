#pragma once

#include <atomic>
#include <optional>

#include "io/source.hpp"

namespace lens::core {

// A compressed stream whose decoder can be copied. Copies are kept at even distances, so a read anywhere decodes only
// a small share of the file. If reads jump about so much that this adds up to many passes, the stream is decoded once
// more into a spool. So time is linear in its size, and memory is bounded.
class IndexedSource final : public Source {
 public:
  IndexedSource(Source& compressed, const lens_codec& codec, std::uint64_t decoded_bytes);
  ~IndexedSource() override;

  FileRange in_file(std::uint64_t offset, std::uint64_t /*length*/) override { return decoded(compressed_, offset); }
  NamedRange in_named_file(std::uint64_t /*offset*/, std::uint64_t /*length*/) override {
    return decoded_in_named_file(compressed_);
  }
  Source* stream() override { return this; }
  // Many readers share such a stream, so `rest` does nothing. Of those that nobody holds, only the few that were
  // started last keep their buffers.
  void hold() override { ++holders_; }
  void release() override { --holders_; }

 private:
  struct Position;
  struct Block;
  struct Buffers;

  std::size_t read_within(std::uint64_t offset, std::byte* out, std::size_t length) override;
  void wake();
  const Block& block_at(std::uint64_t offset);
  void move_before(std::uint64_t offset);
  void decode_next(Block& block);
  std::size_t step(std::byte* out, std::size_t length);
  void note_progress();
  [[nodiscard]] Position copy_of(const Position& position) const;

  Source& compressed_;
  lens_codec codec_;
  FileSource* file_;
  std::atomic<std::size_t> holders_ = 0;
  std::mutex mutex_;
  std::size_t max_points_ = 0;
  std::uint64_t point_spacing_;
  std::vector<Position> points_;
  std::uint64_t reached_ = 0;
  std::unique_ptr<Buffers> buffers_;
};

}  // namespace lens::core
