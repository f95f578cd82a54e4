#include "formats/joblib/compression.hpp"

#define ZLIB_CONST
#include <bzlib.h>
#include <lz4frame.h>
#include <lzma.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <climits>
#include <new>

namespace joblib {
namespace {

using namespace std::string_view_literals;

// The highest preset needs 65 MiB.
constexpr std::uint64_t max_lzma_memory_bytes = 128 << 20;

unsigned clamped(std::size_t bytes) { return static_cast<unsigned>(std::min<std::size_t>(bytes, UINT_MAX)); }

// zlib, libbz2 and liblzma name the fields of their streams alike.
template <class Stream, class Code>
auto run_stream(Stream& stream, lens_codec_step& step, Code code) {
  stream.next_in = static_cast<decltype(stream.next_in)>(const_cast<void*>(step.in));
  stream.avail_in = clamped(step.in_bytes);
  stream.next_out = static_cast<decltype(stream.next_out)>(step.out);
  stream.avail_out = clamped(step.out_bytes);
  const auto status = code();
  step.consumed_bytes = clamped(step.in_bytes) - stream.avail_in;
  step.produced_bytes = clamped(step.out_bytes) - stream.avail_out;
  return status;
}

template <bool IsGzip>
class Inflater final : public Decoder {
 public:
  Inflater() {
    if (inflateInit2(&stream_, MAX_WBITS + (IsGzip ? 16 : 0)) != Z_OK) throw std::bad_alloc();
  }
  ~Inflater() override { inflateEnd(&stream_); }

 private:
  bool restart(unsigned char first_byte) override {
    return first_byte == (IsGzip ? 0x1F : 0x78) && inflateReset(&stream_) == Z_OK;
  }

  bool decode(lens_codec_step& step) override {
    const int status = run_stream(stream_, step, [&] { return inflate(&stream_, Z_NO_FLUSH); });
    if (status == Z_MEM_ERROR) throw std::bad_alloc();
    if (status == Z_OK || status == Z_BUF_ERROR || status == Z_STREAM_END) return status == Z_STREAM_END;
    const std::string cause = stream_.msg != nullptr ? stream_.msg : zError(status);
    if (cause == "incorrect data check") throw WrongChecksum(IsGzip ? "CRC-32" : "Adler-32");
    throw lens::damaged(cause);
  }

  z_stream stream_{};
};

class Bzip2Decoder final : public Decoder {
 public:
  ~Bzip2Decoder() override { BZ2_bzDecompressEnd(&stream_); }

 private:
  bool restart(unsigned char first_byte) override {
    if (first_byte != 'B') return false;
    BZ2_bzDecompressEnd(&stream_);
    if (BZ2_bzDecompressInit(&stream_, 0, 0) != BZ_OK) throw std::bad_alloc();
    return true;
  }

  bool decode(lens_codec_step& step) override {
    const int status = run_stream(stream_, step, [&] { return BZ2_bzDecompress(&stream_); });
    if (status == BZ_MEM_ERROR) throw std::bad_alloc();
    if (status != BZ_OK && status != BZ_STREAM_END) throw lens::damaged("a block is invalid or fails its checksum");
    return status == BZ_STREAM_END;
  }

  bz_stream stream_{};
};

template <bool IsXz>
class LzmaDecoder final : public Decoder {
 public:
  ~LzmaDecoder() override { lzma_end(&stream_); }

 private:
  bool restart(unsigned char first_byte) override {
    if (first_byte != (IsXz ? 0xFD : 0x5D)) return false;
    const lzma_ret status = IsXz ? lzma_stream_decoder(&stream_, max_lzma_memory_bytes, LZMA_TELL_UNSUPPORTED_CHECK)
                                 : lzma_alone_decoder(&stream_, max_lzma_memory_bytes);
    if (status != LZMA_OK) throw std::bad_alloc();
    return true;
  }

  bool decode(lens_codec_step& step) override {
    switch (run_stream(stream_, step, [&] { return lzma_code(&stream_, LZMA_RUN); })) {
      case LZMA_OK:
      case LZMA_BUF_ERROR: return false;
      case LZMA_STREAM_END: return true;
      case LZMA_MEM_ERROR: throw std::bad_alloc();
      case LZMA_MEMLIMIT_ERROR:
        throw lens::unsupported("its LZMA dictionary is above the limit of 128 MiB. Compress it with a preset.");
      case LZMA_OPTIONS_ERROR:
      case LZMA_UNSUPPORTED_CHECK:
        throw lens::unsupported("its xz stream uses a filter or checksum that is not known. Decompress it first.");
      default: throw lens::damaged(IsXz ? "a block is invalid or fails its checksum" : "its data is invalid");
    }
  }

  lzma_stream stream_{};
};

class Lz4Decoder final : public Decoder {
 public:
  Lz4Decoder() {
    if (LZ4F_isError(LZ4F_createDecompressionContext(&context_, LZ4F_VERSION)) != 0) throw std::bad_alloc();
  }
  ~Lz4Decoder() override { LZ4F_freeDecompressionContext(context_); }

 private:
  bool restart(unsigned char first_byte) override { return first_byte == 0x04; }

  bool decode(lens_codec_step& step) override {
    std::size_t consumed = step.in_bytes;
    std::size_t produced = step.out_bytes;
    const std::size_t result = LZ4F_decompress(context_, step.out, &produced, step.in, &consumed, nullptr);
    if (LZ4F_isError(result) != 0) {
      const std::string cause = LZ4F_getErrorName(result);
      if (cause == "ERROR_allocation_failed") throw std::bad_alloc();
      if (cause == "ERROR_contentChecksum_invalid") throw WrongChecksum("xxHash");
      throw lens::damaged(cause);
    }
    step.consumed_bytes = consumed;
    step.produced_bytes = produced;
    return result == 0;
  }

  LZ4F_dctx* context_ = nullptr;
};

unsigned byte_at(std::string_view head, std::size_t at) {
  return at < head.size() ? static_cast<unsigned char>(head[at]) : 0;
}

template <class Kind>
constexpr Compression compression(std::string_view name, bool (*begins)(std::string_view),
                                  bool (*has_checksum)(std::string_view)) {
  return {name, begins, has_checksum, []() -> std::unique_ptr<Decoder> { return std::make_unique<Kind>(); },
          lens::codec<Kind>};
}

bool always(std::string_view /*head*/) { return true; }

constexpr std::array compressions{
    compression<Inflater<false>>(
        "zlib", [](std::string_view head) { return head.starts_with('\x78') && (0x7800 + byte_at(head, 1)) % 31 == 0; },
        always),
    compression<Inflater<true>>(
        "gzip", [](std::string_view head) { return head.starts_with("\x1F\x8B"); }, always),
    compression<Bzip2Decoder>(
        "bz2", [](std::string_view head) { return head.starts_with("BZh"); }, always),
    compression<LzmaDecoder<true>>(
        "xz", [](std::string_view head) { return head.starts_with("\xFD\x37zXZ"); },
        [](std::string_view head) { return byte_at(head, 7) != LZMA_CHECK_NONE; }),
    compression<LzmaDecoder<false>>(
        "lzma", [](std::string_view head) { return head.starts_with("\x5D\0"sv); },
        [](std::string_view /*head*/) { return false; }),
    // The flags ask for a checksum of the content, or of each block.
    compression<Lz4Decoder>(
        "lz4", [](std::string_view head) { return head.starts_with("\x04\x22\x4D\x18"); },
        [](std::string_view head) { return (byte_at(head, 4) & 0x14) != 0; }),
};

}  // namespace

void Decoder::step(lens_codec_step& step) {
  if (place_ == Place::between_streams && step.in_bytes > 0) {
    place_ = restart(*static_cast<const unsigned char*>(step.in)) ? Place::in_stream : Place::past_the_end;
  }
  if (place_ == Place::in_stream && decode(step)) place_ = Place::between_streams;
  step.complete = place_ != Place::in_stream ? 1 : 0;
}

const Compression* find_compression(std::string_view head) {
  const auto found = std::ranges::find_if(compressions, [&](const Compression& known) { return known.begins(head); });
  return found == compressions.end() ? nullptr : &*found;
}

}  // namespace joblib
