#pragma once

#include <atomic>
#include <optional>

#include "io/source.hpp"
#include "io/transports.hpp"

namespace lens::core {

// A file that a transport has opened.
class FileSource final : public Source {
 public:
  FileSource(const TransportOffer& transport, const lens_opened& opened, std::string_view name);
  ~FileSource() override;

  FileRange in_file(std::uint64_t offset, std::uint64_t length) override { return {this, offset, length}; }
  void check_unchanged() const;

 private:
  std::size_t read_within(std::uint64_t offset, std::byte* out, std::size_t length) override;

  const TransportOffer& transport_;
  void* handle_;
  // A transport has done its retrying by the time it fails, so later reads fail at once with the same message.
  std::atomic<bool> has_failed_ = false;
  std::mutex failure_mutex_;
  std::optional<Error> failure_;
};

}  // namespace lens::core
