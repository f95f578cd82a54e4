#pragma once

#include "io/source.hpp"

namespace lens::core {

// A compressed stream, decoded as it is read. Reading forwards needs only the decoder's own memory. Once a reader goes
// far backwards, the stream is decoded a second time into a spool, so that no order of reads costs more than two
// passes.
class DecodedSource final : public Source {
 public:
  DecodedSource(Source& compressed, const lens_codec& codec, std::uint64_t decoded_bytes);
  ~DecodedSource() override;

  FileRange in_file(std::uint64_t offset, std::uint64_t /*length*/) override { return decoded(compressed_, offset); }
  NamedRange in_named_file(std::uint64_t /*offset*/, std::uint64_t /*length*/) override {
    return decoded_in_named_file(compressed_);
  }
  Source* stream() override { return this; }
  void hold() override;
  void release() override;
  void rest() override;

 private:
  class Cursor;

  std::size_t read_within(std::uint64_t offset, std::byte* out, std::size_t length) override;

  Source& compressed_;
  lens_codec codec_;
  std::mutex mutex_;
  std::unique_ptr<Cursor> cursor_;
  std::size_t holders_ = 0;
};

}  // namespace lens::core
