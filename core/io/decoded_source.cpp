#include "io/decoded_source.hpp"

#include <optional>

#include "io/spool.hpp"
#include "plugins/blame.hpp"
#include "support/buffer.hpp"
#include "support/monitor.hpp"

namespace lens::core {
namespace {

constexpr std::size_t input_bytes = 128 << 10;
constexpr std::size_t skip_bytes = 64 << 10;
constexpr std::size_t spool_memory_bytes = 16 << 20;
// Parsers read their headers ahead, and the data then starts behind the cursor. That is cheap to decode again.
constexpr std::uint64_t cheap_rewind_bytes = 1 << 20;

}  // namespace

class DecodedSource::Cursor {
 public:
  Cursor(Source& compressed, const lens_codec& codec, std::uint64_t declared_bytes, bool spooling)
      : compressed_(compressed), codec_(codec), declared_bytes_(declared_bytes) {
    if (spooling) spool_.emplace(spool_memory_bytes);
    call_with_blame(codec_.create, &state_);
  }
  Cursor(const Cursor&) = delete;
  Cursor& operator=(const Cursor&) = delete;
  ~Cursor() { codec_.destroy(state_); }

  [[nodiscard]] std::uint64_t position() const { return position_; }
  [[nodiscard]] bool can_read(std::uint64_t offset) const { return offset >= position_ || spool_; }

  std::size_t read(std::uint64_t offset, std::byte* out, std::size_t length) {
    std::size_t done = 0;
    if (offset < position_) {
      done = std::min<std::uint64_t>(length, position_ - offset);
      spool_->read(offset, out, done);
    }
    Buffer skipped;
    while (position_ < offset) {
      const std::size_t count = std::min<std::uint64_t>(skip_bytes, offset - position_);
      if (advance(skipped.reserve(count), count) < count) return 0;
    }
    return done + advance(out + done, length - done);
  }

 private:
  std::size_t advance(std::byte* out, std::size_t length) {
    // A decoder that has failed must not be stepped again, but what it gave before stays valid.
    if (failure_ && length > 0) throw *failure_;
    std::size_t done = 0;
    try {
      while (done < length && !ended_) done += step(out + done, length - done);
      if (position_ == declared_bytes_ && length > 0) check_end();
    } catch (const Error& error) {
      failure_ = error;
      throw;
    }
    return done;
  }

  // A stream's own checksum comes after its last byte, and more bytes would mean that its metadata is another's.
  void check_end() {
    for (std::byte extra{}; !complete_ && !ended_;) {
      if (step(&extra, 1) > 0) throw damaged("the compressed data is longer than its header declares");
    }
  }

  std::size_t step(std::byte* out, std::size_t length) {
    throw_if_cancelled();
    if (input_used_ == input_size_) {
      input_size_ = compressed_.read_some(input_offset_, input_.reserve(input_bytes), input_bytes);
      input_offset_ += input_size_;
      input_used_ = 0;
    }
    lens_codec_step step{sizeof step, input_.data() + input_used_, input_size_ - input_used_, out, length, 0, 0, 0};
    call_with_blame(codec_.step, state_, &step);
    if (step.consumed_bytes == 0 && step.produced_bytes == 0) {
      if (step.complete == 0 && !complete_) throw damaged("the compressed data ends early");
      ended_ = true;
    }
    complete_ = step.complete != 0;
    input_used_ += step.consumed_bytes;
    if (spool_) spool_->append(out, step.produced_bytes);
    position_ += step.produced_bytes;
    return step.produced_bytes;
  }

  Source& compressed_;
  lens_codec codec_;
  std::uint64_t declared_bytes_;
  void* state_ = nullptr;
  Buffer input_;
  std::uint64_t input_offset_ = 0;
  std::size_t input_size_ = 0;
  std::size_t input_used_ = 0;
  std::uint64_t position_ = 0;
  bool complete_ = false;
  bool ended_ = false;
  std::optional<Error> failure_;
  std::optional<Spool> spool_;
};

DecodedSource::DecodedSource(Source& compressed, const lens_codec& codec, std::uint64_t decoded_bytes)
    : Source(compressed.name(), decoded_bytes, compressed.flags() | LENS_SOURCE_SEQUENTIAL),
      compressed_(compressed),
      codec_(codec) {}

DecodedSource::~DecodedSource() = default;

void DecodedSource::hold() {
  const std::lock_guard lock(mutex_);
  ++holders_;
}

void DecodedSource::release() {
  const std::lock_guard lock(mutex_);
  if (--holders_ == 0) cursor_.reset();
}

void DecodedSource::rest() {
  const std::lock_guard lock(mutex_);
  if (holders_ == 0) cursor_.reset();
}

std::size_t DecodedSource::read_within(std::uint64_t offset, std::byte* out, std::size_t length) {
  const std::lock_guard lock(mutex_);
  if (!cursor_ || !cursor_->can_read(offset)) {
    const bool spooling = cursor_ && cursor_->position() > cheap_rewind_bytes;
    cursor_ = std::make_unique<Cursor>(compressed_, codec_, size(), spooling);
  }
  return cursor_->read(offset, out, length);
}

}  // namespace lens::core
