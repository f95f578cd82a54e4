// A file of any store, read by byte range through faults, and pinned to the version that was first seen.
#pragma once

#include "download.hpp"
#include "store.hpp"

namespace lens::remote {

class RemoteFile final : public File {
 public:
  // One request gives the size, the version and the first bytes, which hold most headers.
  RemoteFile(Client& client, std::unique_ptr<Object> object, std::string name);

  [[nodiscard]] std::uint64_t size() const override { return size_; }
  [[nodiscard]] std::uint32_t parallel_reads() const override {
    return is_downloaded_ ? 0 : client_.tuning().connections;
  }
  [[nodiscard]] std::string_view sha256() const override { return sha256_; }
  void read(std::uint64_t offset, void* out, std::size_t length) override;

 private:
  class RangeReceiver;
  // Another thread has downloaded the whole file meanwhile.
  struct AlreadyDownloaded {};

  static constexpr std::size_t head_bytes = 64 << 10;

  void fetch_head();
  void fetch(RangeReceiver& range);
  // One attempt, straight to where redirects last led if that works. Leaves `request` at the last address asked.
  Response send(Request& request, RangeReceiver& range, bool& worth_repeating);
  Response follow_redirects(Request& request, RangeReceiver& range, bool& worth_repeating);
  [[nodiscard]] Request with_range(Request request, const RangeReceiver& range) const;
  // The first answer fixes the version, and every later one must agree with it.
  void check_version(const Response& answer, std::uint64_t total_bytes);
  [[nodiscard]] Error changed() const;

  Client& client_;
  std::unique_ptr<Object> object_;
  std::string name_;
  std::uint64_t size_ = unknown;
  Response first_answer_;  // without its body, until the file is open
  std::optional<Headers> version_;
  std::string head_;
  std::string sha256_;

  std::mutex redirect_mutex_;
  std::optional<Url> redirected_to_;  // so that later ranges go straight there
  unsigned failed_shortcuts_ = 0;     // in a row

  std::mutex download_mutex_;
  std::unique_ptr<Download> download_;
  std::atomic<bool> is_downloaded_ = false;
};

}  // namespace lens::remote
