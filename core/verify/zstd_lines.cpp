#include "verify/zstd_lines.hpp"

#include <zstd.h>
#include <zstd_errors.h>

#include <array>
#include <cstdio>
#include <system_error>

#include "support/memory.hpp"
#include "support/monitor.hpp"

namespace lens::core {
namespace {

constexpr std::size_t max_line_bytes = 1 << 20;
// The text is parsed and kept. Hashes and metrics compress about tenfold.
constexpr std::uint64_t free_text_bytes = 64 << 20;
constexpr std::uint64_t max_text_ratio = 200;

using StreamBuffer = std::array<char, 32 << 10>;

Error unreadable(const std::string& path) {
  if (errno == ENOMEM) return out_of_memory();
  const std::string cause = std::generic_category().message(errno);
  return unavailable(fmt::format("cannot read {}: {}. Check the path.", path, cause));
}

bool has_failed(std::size_t result) {
  if (ZSTD_getErrorCode(result) == ZSTD_error_memory_allocation) throw std::bad_alloc();
  return ZSTD_isError(result) != 0;
}

}  // namespace

ZstdWriter::ZstdWriter(Output& out) : out_(out), context_(ZSTD_createCCtx(), ZSTD_freeCCtx) {
  if (!context_) throw std::bad_alloc();
  ZSTD_CCtx_setParameter(context_.get(), ZSTD_c_checksumFlag, 1);
}

void ZstdWriter::compress(std::string_view text, bool is_last) {
  ZSTD_inBuffer in{text.data(), text.size(), 0};
  StreamBuffer chunk;
  for (std::size_t unflushed = 1; in.pos < in.size || (is_last && unflushed > 0);) {
    ZSTD_outBuffer out{chunk.data(), chunk.size(), 0};
    unflushed = ZSTD_compressStream2(context_.get(), &out, &in, is_last ? ZSTD_e_end : ZSTD_e_continue);
    if (has_failed(unflushed)) throw std::runtime_error(ZSTD_getErrorName(unflushed));
    out_.write({chunk.data(), out.pos});
  }
}

ReadNext reader_of(const std::string& path) {
  std::FILE* const opened = std::fopen(path.c_str(), "rb");
  if (opened == nullptr) throw unreadable(path);
  return [path, file = std::shared_ptr<std::FILE>(opened, std::fclose)](std::span<char> buffer) {
    const std::size_t count = std::fread(buffer.data(), 1, buffer.size(), file.get());
    if (std::ferror(file.get()) != 0) throw unreadable(path);
    return count;
  };
}

void read_zstd_lines(const ReadNext& read_next, const std::function<bool(std::string_view)>& take) {
  const std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context(ZSTD_createDCtx(), ZSTD_freeDCtx);
  if (!context) throw std::bad_alloc();
  StreamBuffer compressed;
  StreamBuffer text;
  std::string pending;
  std::uint64_t total = 0;
  std::uint64_t compressed_total = 0;
  std::size_t still_expected = 1;
  while (const std::size_t count = read_next(compressed)) {
    compressed_total += count;
    bool may_hold_text = false;
    for (ZSTD_inBuffer in{compressed.data(), count, 0}; in.pos < in.size || may_hold_text;) {
      throw_if_cancelled();
      ZSTD_outBuffer out{text.data(), text.size(), 0};
      still_expected = ZSTD_decompressStream(context.get(), &out, &in);
      if (has_failed(still_expected)) throw damaged(fmt::format("zstd says \"{}\"", ZSTD_getErrorName(still_expected)));
      may_hold_text = out.pos == out.size && still_expected != 0;
      pending.append(text.data(), out.pos);
      std::string_view rest = pending;
      for (std::size_t end = rest.find('\n'); end != std::string_view::npos; end = rest.find('\n')) {
        if (!take(rest.substr(0, end))) return;
        rest.remove_prefix(end + 1);
      }
      pending.erase(0, pending.size() - rest.size());
      if (pending.size() > max_line_bytes) throw damaged("a line is longer than the limit of 1 MiB");
      if ((total += out.pos) > free_text_bytes + max_text_ratio * compressed_total)
        throw damaged("it decompresses to more than the limit of 64 MiB plus 200 times its size");
    }
  }
  if (still_expected != 0 || !pending.empty()) throw damaged("it ends early");
}

}  // namespace lens::core
