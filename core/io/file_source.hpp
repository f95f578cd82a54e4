#pragma once

#include <atomic>
#include <optional>

#include "io/header_cache.hpp"
#include "io/source.hpp"
#include "io/transports.hpp"

namespace lens::core {

class ReadAhead;

// A file that a transport has opened.
class FileSource final : public Source {
 public:
  FileSource(const TransportOffer& transport, const lens_opened& opened, std::string_view name);
  ~FileSource() override;

  FileRange in_file(std::uint64_t offset, std::uint64_t length) override { return {this, offset, length}; }
  void check_unchanged() const;
  // Asks a local file's transport to have the range ready. It may take as long as reading it.
  void prefetch(std::uint64_t offset, std::size_t length) const;

  // What its store or its checkpoint says it should be. Empty if nothing does.
  [[nodiscard]] const std::string& expected_sha256() const { return expected_sha256_; }
  void expect_sha256(std::string hex) { expected_sha256_ = std::move(hex); }

  // The rest concerns remote files only.
  [[nodiscard]] unsigned parallel_reads() const { return parallel_reads_; }
  void read_through(ReadAhead* read_ahead) { read_ahead_ = read_ahead; }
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
  std::string expected_sha256_;
  std::optional<HeaderCache> cache_;
  ReadAhead* read_ahead_ = nullptr;
  // A transport has done its retrying by the time it fails, so later reads fail at once with the same message.
  std::atomic<bool> has_failed_ = false;
  std::mutex failure_mutex_;
  std::optional<Error> failure_;
};

}  // namespace lens::core
