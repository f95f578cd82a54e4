#pragma once

#include <memory>
#include <optional>
#include <string>

#include <lens/sdk/finding.hpp>

#include "formats/joblib/compression.hpp"

namespace joblib {

// The first pass through a compressed file. Unlike a source of the host's, it is bounded, and it ends at damage
// instead of failing, so that everything before the damage can be read.
class Stream {
 public:
  Stream(const lens::Source& file, const Compression& compression);
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;

  // It can only be read, only forwards, and must not be given to the host. LENS_UNSUPPORTED past the limit.
  [[nodiscard]] lens::Source forwards() const { return lens::Source(&table_); }

  // Decodes the rest, which verifies the checksum, and returns the content as a source for the host.
  lens::Source finish();

  // What ended the stream, if not its end. It lacks its tensors.
  [[nodiscard]] const std::optional<lens::Finding>& damage() const { return damage_; }
  // Of all the content so far.
  [[nodiscard]] std::uint32_t crc() const { return crc_; }
  // Of the file. Whatever follows the last stream is not counted.
  [[nodiscard]] std::uint64_t consumed_bytes() const { return input_offset_ - (input_.size() - input_used_); }

 private:
  std::size_t read(std::uint64_t offset, char* out, std::size_t length);
  std::size_t step(char* out, std::size_t length);
  void note(const char* rule, std::string message, std::uint64_t offset, std::uint64_t length);

  lens::Source file_;
  const Compression& compression_;
  std::unique_ptr<Decoder> decoder_;
  lens_source table_{};
  std::string input_;
  std::size_t input_used_ = 0;
  std::uint64_t input_offset_ = 0;
  std::uint64_t position_ = 0;
  std::uint32_t crc_ = 0;
  std::string kept_;  // all of the content, while that is small
  std::string skipped_;
  bool has_ended_ = false;
  std::optional<lens::Finding> damage_;
  std::optional<lens::Error> refusal_;
};

}  // namespace joblib
