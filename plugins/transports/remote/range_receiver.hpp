#pragma once

#include "remote_file.hpp"

namespace lens::remote {

// Fills one range over as many attempts as it takes. If the server sends the whole file instead, it takes that.
class RemoteFile::RangeReceiver final : public Receiver {
 public:
  RangeReceiver(RemoteFile& file, std::uint64_t offset, char* out, std::size_t length)
      : file_(file), next_(offset), end_(offset + length), out_(out) {}

  [[nodiscard]] std::uint64_t next() const { return next_; }
  [[nodiscard]] bool is_complete() const { return next_ == end_; }
  [[nodiscard]] std::string header() const;
  // Whether the last answer claimed to be the whole file.
  [[nodiscard]] bool is_whole() const { return is_whole_; }

  void begin(const Response& head) override;
  void write(std::string_view bytes) override;
  // After an answer that arrived whole.
  void finish();
  // After a first answer with status 416: the file is empty, or the server wants no range to pass its end.
  void narrow(const Response& answer);

 private:
  void begin_range(const Response& head);
  void begin_whole(const Response& head);
  void write_whole(std::string_view bytes);
  void finish_whole();

  RemoteFile& file_;
  std::uint64_t next_;
  std::uint64_t end_;
  char* out_;

  // Of the current answer.
  std::uint64_t position_ = 0;  // of the next byte that arrives
  std::uint64_t promised_end_ = 0;
  bool is_whole_ = false;
  bool ends_by_closing_ = false;

  std::uint64_t unconfirmed_size_ = unknown;
  std::string small_;
  std::unique_ptr<Download> download_;
  std::unique_lock<std::mutex> only_download_;
};

}  // namespace lens::remote
