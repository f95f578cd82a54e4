#include "lib/codecs/codecs.hpp"

#define ZLIB_CONST
#include <zlib.h>
#include <zstd.h>
#include <zstd_errors.h>

#include <algorithm>
#include <climits>
#include <memory>
#include <new>

#include <lens/sdk/source.hpp>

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
    const auto in_bytes = static_cast<uInt>(std::min<std::size_t>(step.in_bytes, UINT_MAX));
    const auto out_bytes = static_cast<uInt>(std::min<std::size_t>(step.out_bytes, UINT_MAX));
    stream_.next_in = static_cast<const Bytef*>(step.in);
    stream_.avail_in = in_bytes;
    stream_.next_out = static_cast<Bytef*>(step.out);
    stream_.avail_out = out_bytes;
    const int status = inflate(&stream_, Z_NO_FLUSH);
    if (status == Z_MEM_ERROR) throw std::bad_alloc();
    if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR) {
      throw lens::damaged(std::string("the deflate stream is damaged: ") +
                          (stream_.msg != nullptr ? stream_.msg : zError(status)));
    }
    step.consumed_bytes = in_bytes - stream_.avail_in;
    step.produced_bytes = out_bytes - stream_.avail_out;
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
  void step(lens_codec_step& step) {
    const auto* in = static_cast<const unsigned char*>(step.in);
    auto* out = static_cast<unsigned char*>(step.out);
    const std::size_t in_bytes = step.in_bytes;
    const std::size_t out_bytes = step.out_bytes;
    std::size_t consumed = 0;
    std::size_t produced = 0;
    unsigned lead = lead_;
    while (consumed < in_bytes && produced < out_bytes) {
      const unsigned byte = in[consumed++];
      if (lead == 0 && byte < 0x80) {
        out[produced++] = static_cast<unsigned char>(byte);
      } else if (lead == 0 && (byte & 0xFE) == 0xC2) {
        lead = byte;
      } else if (lead != 0 && (byte & 0xC0) == 0x80) {
        out[produced++] = static_cast<unsigned char>(lead << 6 | (byte & 0x3F));
        lead = 0;
      } else {
        throw lens::damaged("text that stands for bytes holds a character outside Latin-1");
      }
    }
    lead_ = lead;
    step.consumed_bytes = consumed;
    step.produced_bytes = produced;
    step.complete = lead == 0 ? 1 : 0;
  }

 private:
  unsigned lead_ = 0;  // the first byte of a pair whose second has not come yet
};

}  // namespace

const lens_codec* deflate() { return lens::codec<Inflater>(); }
const lens_codec* zstd() { return lens::codec<ZstdDecoder>(); }
const lens_codec* latin1() { return lens::codec<Latin1Decoder>(); }

}  // namespace codecs
