// Lines of text in one zstd frame with a checksum.
#pragma once

#include <functional>
#include <memory>
#include <span>

#include "support/output.hpp"

struct ZSTD_CCtx_s;

namespace lens::core {

class ZstdWriter {
 public:
  explicit ZstdWriter(Output& out);

  void write(std::string_view text) { compress(text, false); }
  void finish() { compress({}, true); }

 private:
  void compress(std::string_view text, bool is_last);

  Output& out_;
  std::unique_ptr<ZSTD_CCtx_s, std::size_t (*)(ZSTD_CCtx_s*)> context_;
};

// Fills the buffer with the next bytes, and returns their number, which is 0 at the end.
using ReadNext = std::function<std::size_t(std::span<char>)>;
ReadNext reader_of(const std::string& path);

// Calls `take` for each line until it returns false. Throws `damaged` with the bare cause, or `unavailable`.
void read_zstd_lines(const ReadNext& read_next, const std::function<bool(std::string_view)>& take);

}  // namespace lens::core
