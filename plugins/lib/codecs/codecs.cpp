#include "lib/codecs/codecs.hpp"

#include <zstd.h>
#include <zstd_errors.h>

#include <algorithm>
#include <array>
#include <memory>
#include <new>
#include <span>
#include <utility>

#include <lens/sdk/source.hpp>

#include "lib/encoding/encoding.hpp"

#include "lib/codecs/inflate_step.hpp"

namespace codecs {
namespace {

class Inflater {
 public:
  Inflater() {
    if (inflateInit2(&stream_, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  }
  Inflater(const Inflater&) = delete;
  Inflater& operator=(const Inflater&) = delete;
  ~Inflater() { inflateEnd(&stream_); }

  void step(lens_codec_step& step) {
    const int status = inflate_step(stream_, step);
    if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR) {
      throw lens::damaged(std::string("the deflate stream is damaged: ") +
                          (stream_.msg != nullptr ? stream_.msg : zError(status)));
    }
    step.complete = status == Z_STREAM_END ? 1 : 0;
  }

 private:
  z_stream stream_{};
};

class ZstdDecoder {
 public:
  ZstdDecoder() {
    if (!context_) throw std::bad_alloc();
  }

  void step(lens_codec_step& step) {
    ZSTD_inBuffer in{step.in, step.in_bytes, 0};
    ZSTD_outBuffer out{step.out, step.out_bytes, 0};
    const std::size_t result = ZSTD_decompressStream(context_.get(), &out, &in);
    if (ZSTD_getErrorCode(result) == ZSTD_error_memory_allocation) throw std::bad_alloc();
    if (ZSTD_getErrorCode(result) == ZSTD_error_frameParameter_windowTooLarge) {
      throw lens::unsupported("a zstd frame needs a window above the limit of 128 MiB. Compress it without --long.");
    }
    if (ZSTD_isError(result) != 0) {
      throw lens::damaged(std::string("the zstd stream is damaged: ") + ZSTD_getErrorName(result));
    }
    // An idle call after a frame asks for the header of the next one, which need not come.
    if (in.pos != 0 || out.pos != 0) between_frames_ = result == 0;
    step.consumed_bytes = in.pos;
    step.produced_bytes = out.pos;
    step.complete = between_frames_ ? 1 : 0;
  }

 private:
  std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context_{ZSTD_createDCtx(), ZSTD_freeDCtx};
  bool between_frames_ = false;
};

class Latin1Decoder {
 public:
  // A call for each character would take a quarter longer.
  [[gnu::flatten]] void step(lens_codec_step& step) {
    const std::string_view in(static_cast<const char*>(step.in), step.in_bytes);
    const std::span out(static_cast<unsigned char*>(step.out), step.out_bytes);
    auto next = in.begin();
    std::size_t produced = 0;
    if (lead_ != 0 && !in.empty() && !out.empty()) {
      const std::array pair{std::exchange(lead_, 0), *next++};
      auto first = pair.begin();
      out[produced++] = take_byte(first, pair.end());
    }
    while (next != in.end() && produced < out.size()) {
      if (next + 1 == in.end() && encoding::Utf8::trail_length(*next) == 1) {
        lead_ = *next++;
      } else {
        out[produced++] = take_byte(next, in.end());
      }
    }
    step.consumed_bytes = next - in.begin();
    step.produced_bytes = produced;
    step.complete = lead_ == 0 ? 1 : 0;
  }

 private:
  static unsigned char take_byte(auto& next, auto end) {
    const std::uint32_t code = encoding::Utf8::decode(next, end);
    if (code > UCHAR_MAX) throw lens::damaged("text that stands for bytes holds a character outside Latin-1");
    return static_cast<unsigned char>(code);
  }

  char lead_ = 0;  // the first byte of a pair whose second has not come yet
};

}  // namespace

const lens_codec* deflate() { return lens::codec<Inflater>(); }
const lens_codec* zstd() { return lens::codec<ZstdDecoder>(); }
const lens_codec* latin1() { return lens::codec<Latin1Decoder>(); }

}  // namespace codecs
