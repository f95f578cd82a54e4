#include "range_receiver.hpp"

#include <fmt/core.h>

#include <cinttypes>
#include <cstdio>
#include <cstring>
#include <lens/sdk/export.hpp>
#include <utility>

#include "http/text.hpp"

namespace lens::remote {
namespace {

NetworkError misbehaviour(const std::string& what) {
  return {NetworkError::Kind::lasting, fmt::format("the server {}. Check any proxy or cache in between", what)};
}

// What follows the slash in Content-Range.
std::uint64_t stated_total(const Response& answer) {
  std::uint64_t total = 0;
  return std::sscanf(answer.header("content-range").c_str(), "%*[^/]/%" SCNu64, &total) == 1 ? total : unknown;
}

// Object stores repeat whatever an upload put in this header, such as "aws-chunked" or "utf-8".
bool is_compressed(const Response& answer) {
  const std::string encoding = lowered(answer.header("content-encoding"));
  for (const char* name : {"gzip", "br", "deflate", "zstd", "compress"}) {
    if (encoding.find(name) != std::string::npos) return true;
  }
  return false;
}

}  // namespace

std::string RemoteFile::RangeReceiver::header() const { return fmt::format("bytes={}-{}", next_, end_ - 1); }

void RemoteFile::RangeReceiver::begin(const Response& head) {
  if (is_compressed(head)) {
    throw NetworkError(NetworkError::Kind::lasting,
                       "the server compresses it on the way. Store it without a Content-Encoding");
  }
  if (head.status != 200 && head.status != 206) {
    throw misbehaviour(fmt::format("answers with status {}, and no content", head.status));
  }
  is_whole_ = head.status == 200 || stated_total(head) == 0;
  is_whole_ ? begin_whole(head) : begin_range(head);
}

void RemoteFile::RangeReceiver::write(std::string_view bytes) {
  if (is_whole_) return write_whole(bytes);
  if (bytes.size() > promised_end_ - position_) throw misbehaviour("sends more than it announces");
  // A cache may answer with a wider range than was asked for.
  const std::size_t skipped = std::min<std::uint64_t>(bytes.size(), next_ - std::min(next_, position_));
  const std::size_t count = std::min<std::uint64_t>(bytes.size() - skipped, end_ - next_);
  std::memcpy(out_, bytes.data() + skipped, count);
  out_ += count;
  next_ += count;
  position_ += bytes.size();
}

void RemoteFile::RangeReceiver::finish() {
  if (is_whole_) finish_whole();
}

void RemoteFile::RangeReceiver::narrow(const Response& answer) {
  const std::uint64_t total = stated_total(answer);
  if (total != unknown && total >= end_) throw misbehaviour("refuses a range that lies within the file");
  // Without a stated size, only the refusal of the first byte shows that there is none.
  end_ = total != unknown ? total : (end_ > 1 ? 1 : 0);
  if (end_ == 0) file_.size_ = 0;
}

void RemoteFile::RangeReceiver::begin_range(const Response& head) {
  std::uint64_t last = 0;
  const int fields = std::sscanf(head.header("content-range").c_str(), "bytes %" SCNu64 "-%" SCNu64, &position_, &last);
  const std::uint64_t total = stated_total(head) != unknown ? stated_total(head) : file_.size_;
  if (total == unknown) throw misbehaviour("answers with a range, but without the file's size");
  if (fields < 2 || position_ > next_ || last < position_ || last >= total) {
    throw misbehaviour("answers with another range than was asked for");
  }
  promised_end_ = last + 1;
  if (head.number("content-length") > promised_end_ - position_) throw misbehaviour("sends more than it announces");
  file_.check_version(head, total);
  end_ = std::min(end_, total);
}

void RemoteFile::RangeReceiver::begin_whole(const Response& head) {
  const std::uint64_t length = head.number("content-length").value_or(unknown);
  const std::uint64_t total = stated_total(head);
  // Some servers give the status of a whole file to a part of one, which must not be taken for a short file.
  if (total != unknown && length != unknown && total != length) throw misbehaviour("sends a range with status 200");
  file_.check_version(head, total != unknown ? total : length);
  ends_by_closing_ = length == unknown && !head.headers.contains("transfer-encoding");
  position_ = 0;
  small_.clear();
  download_.reset();
}

void RemoteFile::RangeReceiver::write_whole(std::string_view bytes) {
  position_ += bytes.size();
  if (position_ > file_.size_) throw file_.changed();
  if (position_ <= head_bytes) {
    small_ += bytes;
    return;
  }
  if (!download_) {
    if (!only_download_) {
      only_download_ = std::unique_lock(file_.download_mutex_);
      if (file_.is_downloaded_) throw AlreadyDownloaded();
      note(fmt::format("the server of {} ignores ranges, so all of it is downloaded to a temporary file", file_.name_));
    }
    download_ = std::make_unique<Download>();
    download_->append(small_);
  }
  download_->append(bytes);
}

void RemoteFile::RangeReceiver::finish_whole() {
  // Where nothing marks the end, a cut looks like a truncated file. Two cuts rarely fall on the same byte.
  if (ends_by_closing_ && position_ != file_.size_) {
    const bool is_confirmed = file_.size_ == unknown && std::exchange(unconfirmed_size_, position_) == position_;
    if (!is_confirmed) {
      throw NetworkError(NetworkError::Kind::interrupted, "its answers state no length, and end at different bytes");
    }
  }
  if (file_.size_ == unknown) file_.size_ = position_;
  if (file_.size_ != position_) throw file_.changed();
  end_ = std::min(end_, position_);
  if (download_) {
    file_.download_ = std::move(download_);
    file_.download_->read(next_, out_, end_ - next_);
    file_.is_downloaded_ = true;
  } else {
    std::memcpy(out_, small_.data() + next_, end_ - next_);
  }
  next_ = end_;
}

}  // namespace lens::remote
