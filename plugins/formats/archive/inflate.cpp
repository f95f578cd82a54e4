#include "formats/archive/inflate.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <new>

#include <lens/sdk/export.hpp>
#include <lens/text.hpp>

#include "lib/codecs/inflate_step.hpp"

namespace archive {
namespace {

constexpr std::size_t step_bytes = 128 << 10;

// Like gzip itself, it goes on through streams in a row, and ignores anything else after the end of one.
template <bool IsGzip>
class Inflater {
 public:
  Inflater() {
    if (inflateInit2(&stream_, IsGzip ? MAX_WBITS + 16 : -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  }
  Inflater(const Inflater& other) : has_ended_(other.has_ended_), fault_(other.fault_) {
    if (inflateCopy(&stream_, const_cast<z_stream*>(&other.stream_)) != Z_OK) throw std::bad_alloc();
  }
  Inflater& operator=(const Inflater&) = delete;
  ~Inflater() { inflateEnd(&stream_); }

  // A fault is thrown by the next step, so that the bytes before it are not lost.
  void step(lens_codec_step& step) {
    if (fault_ != nullptr) throw lens::damaged(fmt::format("the deflate stream is damaged: {}", fault_));
    if (IsGzip && has_ended_ && step.in_bytes > 0 && *static_cast<const char*>(step.in) == '\x1F') {
      inflateReset(&stream_);
      has_ended_ = false;
    }
    if (!has_ended_) decode(step);
    step.complete = has_ended_ ? 1 : 0;
    if (fault_ != nullptr && step.consumed_bytes + step.produced_bytes == 0) this->step(step);
  }

  // zlib has no code of its own for that.
  [[nodiscard]] bool failed_its_check() const {
    const std::string_view fault = fault_ != nullptr ? fault_ : "";
    return fault == "incorrect data check" || fault == "incorrect length check";
  }

 private:
  void decode(lens_codec_step& step) {
    const int status = codecs::inflate_step(stream_, step);
    has_ended_ = status == Z_STREAM_END;
    if (!has_ended_ && status != Z_OK && status != Z_BUF_ERROR)
      fault_ = stream_.msg != nullptr ? stream_.msg : zError(status);
  }

  z_stream stream_{};
  bool has_ended_ = false;
  const char* fault_ = nullptr;
};

template <class Decoder>
const lens_codec* copyable_codec() {
  static const lens_codec table = [] {
    lens_codec codec = *lens::codec<Decoder>();
    codec.copy = lens::detail::guarded([](Decoder& self, void** copy) { *copy = new Decoder(self); });
    return codec;
  }();
  return &table;
}

// The host only says that the stream is damaged. This decodes it again to learn how, and how much comes before.
std::pair<std::uint64_t, lens::Finding> diagnose(const lens::Source& file) {
  Inflater<true> inflater;
  std::string out(step_bytes, '\0');
  std::string input;
  std::string_view left;
  std::uint64_t consumed = 0;
  std::uint64_t size = 0;
  lens::Finding finding{.rule = lens::rule_id::truncated,
                        .message = fmt::format("the file ends after {} bytes, inside its gzip stream. Any later files "
                                               "are lost",
                                               lens::with_commas(file.size())),
                        .offset_bytes = file.size(),
                        .key = "gzip"};
  for (;;) {
    lens::throw_if_cancelled();
    if (left.empty()) left = input = file.read_some(consumed, step_bytes);
    lens_codec_step step{sizeof step, left.data(), left.size(), out.data(), out.size(), 0, 0, 0};
    try {
      inflater.step(step);
    } catch (const lens::Error& error) {
      finding.message = fmt::format("at or before byte {}, {}", lens::with_commas(consumed), error.what());
      break;
    }
    if (step.consumed_bytes + step.produced_bytes == 0) return {size, finding};
    left.remove_prefix(step.consumed_bytes);
    consumed += step.consumed_bytes;
    size += step.produced_bytes;
  }
  finding.rule = inflater.failed_its_check() ? lens::rule_id::checksum_mismatch : lens::rule_id::malformed;
  if (inflater.failed_its_check()) {
    finding.message =
        "the gzip stream does not have the CRC-32 and length that were saved with it, so it changed after packing. "
        "That one checksum covers all of the files";
  }
  finding.offset_bytes = 0;
  finding.length_bytes = consumed;
  return {size, finding};
}

}  // namespace

const lens_codec* seekable_deflate() { return copyable_codec<Inflater<false>>(); }

Gunzipped gunzip(const lens::Source& file) {
  const lens::Source stream = file.decode(copyable_codec<Inflater<true>>());
  std::string buffer(step_bytes, '\0');
  std::uint64_t size = 0;
  try {
    while (const std::size_t count = stream.read_some(size, buffer.data(), buffer.size())) size += count;
    return {stream.slice(0, size), std::nullopt};
  } catch (const lens::Error& error) {
    if (error.status() != LENS_DAMAGED) throw;
  }
  const auto [intact_bytes, finding] = diagnose(file);
  return {stream.slice(0, intact_bytes), finding};
}

}  // namespace archive
