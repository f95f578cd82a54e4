#include "io/file_source.hpp"

#include "io/read_ahead.hpp"

namespace lens::core {

FileSource::FileSource(const TransportOffer& transport, const lens_opened& opened, std::string_view name)
    : Source(name, opened.size_bytes, opened.parallel_reads > 0 ? unsigned{LENS_SOURCE_REMOTE} : 0U),
      transport_(transport),
      handle_(opened.file),
      parallel_reads_(opened.parallel_reads),
      expected_sha256_{copied(opened.sha256)} {
  if (is_remote()) cache_.emplace(size(), std::bind_front(&FileSource::fetch, this));
}

FileSource::~FileSource() { transport_.table.close(handle_); }

void FileSource::check_unchanged() const { transport_.plugin->call(transport_.table.check_unchanged, handle_); }

ExpectedSha256 FileSource::expected_sha256() const {
  if (transport_.table.find_sha256 == nullptr) return expected_sha256_;
  ExpectedSha256 found;
  const lens_sink hex = sink_into(found.hex), origin = sink_into(found.origin);
  transport_.plugin->call(transport_.table.find_sha256, handle_, &hex, &origin);
  return found.hex.empty() ? expected_sha256_ : found;
}

void FileSource::expect_sha256(ExpectedSha256 hash) {
  if (hash.offset == 0 || expected_sha256_.hex.empty()) expected_sha256_ = std::move(hash);
}

void FileSource::count_expanded(std::uint64_t bytes) {
  // Trained weights hardly compress. Frozen zeros and masks do, but not a whole large model.
  constexpr std::uint64_t free_bytes = 1 << 30;
  constexpr std::uint64_t max_ratio = 200;
  const std::uint64_t total = expanded_bytes_ += bytes;
  if (total <= free_bytes || (total - free_bytes) / max_ratio <= size()) return;
  throw unsupported(fmt::format(
      "{} unpacks to more than the limit of 1 GiB plus {} times its size. Unpack it yourself if you trust it.", name(),
      max_ratio));
}

void FileSource::prefetch(std::uint64_t offset, std::size_t length) const {
  if (transport_.table.prefetch == nullptr || has_failed_ || offset >= size()) return;
  transport_.table.prefetch(handle_, offset, std::min<std::uint64_t>(length, size() - offset));
}

std::size_t FileSource::read_within(std::uint64_t offset, std::byte* out, std::size_t length) {
  if (read_ahead_ != nullptr) {
    for (std::size_t done = 0; done < length;)
      done += read_ahead_->read(*this, offset + done, out + done, length - done);
  } else if (cache_) {
    cache_->read(offset, out, length);
  } else {
    fetch(offset, out, length);
  }
  return length;
}

void FileSource::fetch(std::uint64_t offset, std::byte* out, std::size_t length) {
  if (has_failed_) throw *failure_;
  try {
    transport_.plugin->call(transport_.table.read, handle_, offset, static_cast<void*>(out), length);
  } catch (const Error& error) {
    // Whatever a transport calls it, failing to get bytes says nothing about the checkpoint.
    const bool is_mislabelled = error.status() < LENS_UNAVAILABLE;
    const std::lock_guard lock(failure_mutex_);
    if (!failure_) failure_ = is_mislabelled ? unavailable(error.what()) : error;
    has_failed_ = true;
    throw *failure_;
  }
}

}  // namespace lens::core
