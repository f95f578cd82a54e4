#include "formats/joblib/stream.hpp"

#include <fmt/core.h>

#include <algorithm>

#include <lens/sdk/export.hpp>

#include "lib/zip/zip.hpp"

namespace joblib {
namespace {

constexpr std::size_t chunk_bytes = 128 << 10;
// Content up to this size is decoded once, and can then be read in any order and by all workers.
constexpr std::size_t max_kept_bytes = 32 << 20;
constexpr std::uint64_t free_bytes = 1 << 30;
constexpr std::uint64_t max_ratio = 200;

}  // namespace

Stream::Stream(const lens::Source& file, const Compression& compression)
    : file_(file), compression_(compression), decoder_(compression.make_decoder()) {
  table_.struct_size = sizeof(lens_source);
  table_.flags = LENS_SOURCE_SEQUENTIAL;
  table_.host_data = this;
  table_.name = file.get()->name;
  table_.size_bytes = lens::unknown;
  table_.read = [](const lens_source* self, uint64_t offset, void* out, size_t length, size_t* count,
                   const lens_sink* error) {
    return lens::guard(
        error, [&] { *count = static_cast<Stream*>(self->host_data)->read(offset, static_cast<char*>(out), length); });
  };
}

lens::Source Stream::finish() {
  read(lens::unknown, nullptr, 0);
  decoder_.reset();
  const std::string kept = std::move(kept_);
  return position_ == kept.size() ? file_.from_memory(kept) : file_.decode(compression_.codec(), position_);
}

std::size_t Stream::read(std::uint64_t offset, char* out, std::size_t length) {
  while (position_ < offset && !has_ended_) {
    skipped_.resize(chunk_bytes);
    step(skipped_.data(), std::min<std::uint64_t>(chunk_bytes, offset - position_));
  }
  std::size_t done = 0;
  while (done < length && !has_ended_) done += step(out + done, length - done);
  if (refusal_) throw lens::Error(*refusal_);
  return done;
}

std::size_t Stream::step(char* out, std::size_t length) {
  lens::throw_if_cancelled();
  if (input_used_ == input_.size()) {
    input_.resize(chunk_bytes);
    input_.resize(file_.read_some(input_offset_, input_.data(), input_.size()));
    input_offset_ += input_.size();
    input_used_ = 0;
  }
  lens_codec_step step{sizeof step, input_.data() + input_used_, input_.size() - input_used_, out, length, 0, 0, 0};
  try {
    decoder_->step(step);
    has_ended_ = step.consumed_bytes == 0 && step.produced_bytes == 0;
    if (has_ended_ && step.complete == 0) {
      note(lens::rule_id::truncated,
           fmt::format("the file ends at byte {}, inside its {} stream", input_offset_, compression_.name),
           input_offset_, lens::unknown);
    }
  } catch (const WrongChecksum& kind) {
    note(lens::rule_id::checksum_mismatch,
         fmt::format("the {} stream does not have the {} that was saved with it, so its bytes changed after the save. "
                     "That one checksum covers all of the tensors",
                     compression_.name, kind.what()),
         0, consumed_bytes() + step.consumed_bytes);
  } catch (const lens::Error& error) {
    const std::uint64_t place = consumed_bytes() + step.consumed_bytes;
    if (error.status() != LENS_DAMAGED) refusal_ = error;
    note(lens::rule_id::malformed,
         fmt::format("the {} stream is damaged at or before byte {}: {}", compression_.name, place, error.what()), 0,
         place);
  }
  input_used_ += step.consumed_bytes;
  position_ += step.produced_bytes;
  crc_ = zip::crc32({out, step.produced_bytes}, crc_);
  if (position_ <= max_kept_bytes) {
    kept_.append(out, step.produced_bytes);
  } else {
    std::string().swap(kept_);
  }
  if (position_ > free_bytes + max_ratio * consumed_bytes()) {
    has_ended_ = true;
    refusal_ = lens::unsupported(
        "it decompresses to more than the limit of 1 GiB plus 200 times its own size. Decompress it first.");
  }
  return step.produced_bytes;
}

void Stream::note(const char* rule, std::string message, std::uint64_t offset, std::uint64_t length) {
  has_ended_ = true;
  damage_ = {rule, std::move(message), "", {}, file_.name(), offset, length};
}

}  // namespace joblib
