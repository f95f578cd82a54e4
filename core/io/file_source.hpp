#pragma once

#include <atomic>
#include <optional>

#include "io/header_cache.hpp"
#include "io/source.hpp"
#include "io/transports.hpp"

namespace lens::core {

class ReadAhead;

struct ExpectedSha256 {
  std::string hex = {};      // empty if none is known
  std::string origin = {};   // a file beside it, or a key in it. Empty for its store or its checkpoint
  std::uint64_t offset = 0;  // of the first byte that it covers
};

// A file that a transport has opened.
class FileSource final : public Source {
 public:
  FileSource(const TransportOffer& transport, const lens_opened& opened, std::string_view name);
  ~FileSource() override;

  FileRange in_file(std::uint64_t offset, std::uint64_t length) override { return {this, offset, length}; }
  void check_unchanged() const;
  // Asks a local file's transport to have the range ready. It may take as long as reading it.
  void prefetch(std::uint64_t offset, std::size_t length) const;

  // What a file beside it, its store or its checkpoint says it should be.
  [[nodiscard]] ExpectedSha256 expected_sha256() const;
  // One of the whole file comes before one of a part.
  void expect_sha256(ExpectedSha256 hash);

  // Counts what the streams in it have decoded to, however nested. LENS_UNSUPPORTED past the limit.
  void count_expanded(std::uint64_t bytes);

  // The rest concerns remote files only.
  [[nodiscard]] unsigned parallel_reads() const { return parallel_reads_; }
  // Returns the one that it was read through until now.
  ReadAhead* read_through(ReadAhead* read_ahead) { return std::exchange(read_ahead_, read_ahead); }
  void read_once(std::uint64_t offset, std::byte* out, std::size_t length) {
    cache_->read_through(offset, out, length);
  }
  void read_unplanned(std::uint64_t offset, std::byte* out, std::size_t length) { cache_->read(offset, out, length); }

 private:
  std::size_t read_within(std::uint64_t offset, std::byte* out, std::size_t length) override;
  void fetch(std::uint64_t offset, std::byte* out, std::size_t length);

  const TransportOffer& transport_;
  void* handle_;
  unsigned parallel_reads_;
  ExpectedSha256 expected_sha256_;
  std::atomic<std::uint64_t> expanded_bytes_ = 0;
  std::optional<HeaderCache> cache_;
  ReadAhead* read_ahead_ = nullptr;
  // A transport has done its retrying by the time it fails, so later reads fail at once with the same message.
  std::atomic<bool> has_failed_ = false;
  std::mutex failure_mutex_;
  std::optional<Error> failure_;
};

}  // namespace lens::core
