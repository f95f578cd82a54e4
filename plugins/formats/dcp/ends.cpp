#include "formats/dcp/ends.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <string>
#include <utility>

#include "lib/codecs/codecs.hpp"
#include "lib/zip/zip.hpp"

namespace dcp {
namespace {

// Torch writes under 1 KiB on either side of the values.
constexpr std::size_t end_bytes = 4096;
constexpr std::size_t step_bytes = 64 << 10;
constexpr std::uint64_t max_descriptor_bytes = 24;

// An archive of which only the two ends are known. The rest reads as zeros.
class Ends {
 public:
  Ends(std::string_view head, std::string_view tail, std::uint64_t size_bytes) : head_(head), tail_(tail) {
    table_.struct_size = sizeof(lens_source);
    table_.host_data = this;
    table_.name = lens::to_c("the item");
    table_.size_bytes = size_bytes;
    table_.read = [](const lens_source* self, uint64_t offset, void* out, size_t length, size_t* count,
                     const lens_sink* /*error*/) -> lens_status {
      *count = static_cast<const Ends*>(self->host_data)->read(offset, static_cast<char*>(out), length);
      return LENS_OK;
    };
  }
  Ends(const Ends&) = delete;
  Ends& operator=(const Ends&) = delete;

  void check() const {
    const lens::Source source(&table_);
    const auto end = zip::find_end(source);
    if (!end || end->end_offset != source.size() || end->directory_bytes > end_bytes) {
      throw lens::damaged("the item does not end with a ZIP directory");
    }
    for (const zip::Member& member : zip::read_directory(source, *end)) check_member(source, member);
  }

 private:
  [[nodiscard]] std::uint64_t tail_offset() const { return table_.size_bytes - tail_.size(); }
  [[nodiscard]] bool knows(std::uint64_t begin, std::uint64_t end) const {
    return end <= head_.size() || begin >= tail_offset();
  }

  std::size_t read(std::uint64_t offset, char* out, std::size_t length) const {
    if (offset >= table_.size_bytes) return 0;
    length = std::min<std::uint64_t>(length, table_.size_bytes - offset);
    std::memset(out, 0, length);
    if (offset < head_.size()) head_.copy(out, length, offset);
    if (const std::uint64_t from = std::max(offset, tail_offset()); from < offset + length) {
      tail_.copy(out + (from - offset), offset + length - from, from - tail_offset());
    }
    return length;
  }

  void check_member(const lens::Source& source, const zip::Member& listed) const {
    if (!knows(listed.header_offset, listed.header_offset + end_bytes / 4)) return;
    auto member = zip::read_local_header(source, listed.header_offset);
    bool agrees = member && member->name == listed.name && member->method == listed.method;
    const std::uint64_t data_end = agrees ? lens::checked_add(member->data_offset, listed.stored_bytes) : 0;
    if (agrees && knows(data_end, data_end + max_descriptor_bytes)) {
      agrees = zip::read_to_end(source, *member, listed.stored_bytes) && member->crc == listed.crc &&
               member->size_bytes == listed.size_bytes;
    }
    // The values are the host's to verify.
    const bool is_storage = listed.name.find("/data/") != std::string::npos;
    if (agrees && !is_storage && listed.crc != 0 && knows(member->data_offset, data_end)) {
      agrees = zip::crc32(source.read(member->data_offset, listed.stored_bytes)) == listed.crc;
    }
    if (!agrees) throw lens::damaged(fmt::format("the item's '{}' disagrees with its ZIP directory", listed.name));
  }

  std::string_view head_;
  std::string_view tail_;
  lens_source table_{};
};

class CheckedZstd {
 public:
  CheckedZstd() { lens::call(zstd_->create, &state_); }
  CheckedZstd(const CheckedZstd&) = delete;
  CheckedZstd& operator=(const CheckedZstd&) = delete;
  ~CheckedZstd() { zstd_->destroy(state_); }

  void step(lens_codec_step& step) {
    while (!has_ended_ && available() == 0 && decode(step)) {
    }
    step.produced_bytes = std::min(available(), step.out_bytes);
    std::memcpy(step.out, buffer_.data() + given_, step.produced_bytes);
    given_ += step.produced_bytes;
    step.complete = has_ended_ && available() == 0 ? 1 : 0;
  }

 private:
  [[nodiscard]] std::size_t available() const {
    return filled_ - given_ - (has_ended_ ? 0 : std::min(filled_ - given_, end_bytes));
  }

  // Returns false if it needs more input.
  bool decode(lens_codec_step& outer) {
    std::memmove(buffer_.data(), buffer_.data() + given_, filled_ - given_);
    filled_ -= std::exchange(given_, 0);
    lens_codec_step step{sizeof step,
                         static_cast<const char*>(outer.in) + outer.consumed_bytes,
                         outer.in_bytes - outer.consumed_bytes,
                         buffer_.data() + filled_,
                         buffer_.size() - filled_,
                         0,
                         0,
                         0};
    lens::call(zstd_->step, state_, &step);
    head_.append(buffer_, filled_, std::min(step.produced_bytes, end_bytes - head_.size()));
    outer.consumed_bytes += step.consumed_bytes;
    filled_ += step.produced_bytes;
    size_bytes_ += step.produced_bytes;
    if (step.consumed_bytes != 0 || step.produced_bytes != 0) return true;
    if (outer.in_bytes != 0) return false;
    if (step.complete == 0) throw lens::damaged("the item's zstd stream ends early");
    Ends(head_, std::string_view(buffer_).substr(0, filled_), size_bytes_).check();
    has_ended_ = true;
    return false;
  }

  const lens_codec* zstd_ = codecs::zstd();
  void* state_ = nullptr;
  std::string head_;
  std::string buffer_ = std::string(step_bytes + end_bytes, '\0');
  std::size_t given_ = 0;
  std::size_t filled_ = 0;
  std::uint64_t size_bytes_ = 0;
  bool has_ended_ = false;
};

}  // namespace

void check_ends(const lens::Source& archive) {
  const std::size_t length = std::min<std::uint64_t>(archive.size(), end_bytes);
  const std::string head = archive.read(0, length);
  Ends(head, length == archive.size() ? head : archive.read(archive.size() - length, length), archive.size()).check();
}

const lens_codec* checked_zstd() { return lens::codec<CheckedZstd>(); }

}  // namespace dcp
