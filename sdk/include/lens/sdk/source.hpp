#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "error.hpp"

namespace lens {

// A handle on `lens_source`: cheap to copy, safe on any thread, and valid as long as the checkpoint is open.
class Source {
 public:
  explicit Source(const lens_source* source) : source_(source) {}

  [[nodiscard]] const lens_source* get() const { return source_; }
  [[nodiscard]] std::string name() const { return std::string(view(source_->name)); }
  [[nodiscard]] std::uint64_t size() const { return source_->size_bytes; }
  [[nodiscard]] bool is_remote() const { return (source_->flags & LENS_SOURCE_REMOTE) != 0; }
  [[nodiscard]] bool is_sequential() const { return (source_->flags & LENS_SOURCE_SEQUENTIAL) != 0; }

  // Returns less than `length` only at the end of the source.
  std::size_t read_some(std::uint64_t offset, void* out, std::size_t length) const {
    return detail::call_for<std::size_t>(source_->read, source_, offset, out, length);
  }

  // Up to `length` bytes. The caller limits a length that comes from the file.
  [[nodiscard]] std::string read_some(std::uint64_t offset, std::size_t length) const {
    const std::uint64_t left = offset < size() ? size() - offset : 0;
    std::string bytes(length < left ? length : left, '\0');
    bytes.resize(read_some(offset, bytes.data(), bytes.size()));
    return bytes;
  }

  // Exactly `length` bytes, or an Error of LENS_DAMAGED.
  void read(std::uint64_t offset, void* out, std::size_t length) const {
    if (read_some(offset, out, length) != length) throw ends_early(offset, length);
  }

  [[nodiscard]] std::string read(std::uint64_t offset, std::size_t length) const {
    std::string bytes = read_some(offset, length);
    if (bytes.size() != length) throw ends_early(offset, length);
    return bytes;
  }

  [[nodiscard]] Source slice(std::uint64_t offset, std::uint64_t length) const {
    return Source(detail::call_for<const lens_source*>(source_->slice, source_, offset, length));
  }

  [[nodiscard]] Source decode(const lens_codec* codec, std::uint64_t decoded_bytes = unknown) const {
    return Source(detail::call_for<const lens_source*>(source_->decode, source_, codec, decoded_bytes));
  }

  [[nodiscard]] Source from_memory(std::string_view bytes) const {
    return Source(detail::call_for<const lens_source*>(source_->from_memory, source_, to_c(bytes)));
  }

  void rest() const { source_->rest(source_); }

 private:
  static Error ends_early(std::uint64_t offset, std::size_t length) {
    return damaged("the data ends before the " + std::to_string(length) + " bytes expected at offset " +
                   std::to_string(offset));
  }

  const lens_source* source_;
};

// The table of a default-constructible class with `void step(lens_codec_step&)`.
template <class Decoder>
const lens_codec* codec() {
  static const lens_codec table{
      sizeof(lens_codec),
      [](void** state, const lens_sink* error) { return guard(error, [&] { *state = new Decoder(); }); },
      detail::guarded([](Decoder& self, lens_codec_step* step) { self.step(*step); }),
      [](void* state) { delete static_cast<Decoder*>(state); }, nullptr};
  return &table;
}

}  // namespace lens
