// Lines of text in one zstd frame with a checksum.
#pragma once

#include <functional>
#include <memory>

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

// Calls `take` for each line until it returns false. Throws `damaged` with the bare cause, or `unavailable`.
void read_zstd_lines(const std::string& path, const std::function<bool(std::string_view)>& take);

}  // namespace lens::core
