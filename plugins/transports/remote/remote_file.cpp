#include "remote_file.hpp"

#include <fmt/core.h>

#include <utility>

#include "http/backoff.hpp"
#include "range_receiver.hpp"

namespace lens::remote {
namespace {

constexpr int max_redirects = 10;
constexpr int max_recoveries = 3;
// Some signed addresses serve one range only.
constexpr unsigned max_failed_shortcuts = 2;

// The first of these that a server sends identifies the content.
Headers version_of(const Response& answer) {
  for (const char* name : {"x-goog-generation", "etag", "last-modified"}) {
    if (answer.headers.contains(name)) return {{name, answer.header(name)}};
  }
  return {};
}

bool means_changed(long status) { return status == 404 || status == 410 || status == 412 || status == 416; }

Request redirected(const Request& original, Url url) {
  Request request = original;
  if (url.origin() != original.url.origin()) request.headers.clear();
  request.url = std::move(url);
  return request;
}

}  // namespace

RemoteFile::RemoteFile(Client& client, std::unique_ptr<Object> object, std::string name)
    : client_(client), object_(std::move(object)), name_(std::move(name)), head_(head_bytes, '\0') {
  RangeReceiver range(*this, 0, head_.data(), head_.size());
  fetch(range);
  if (const std::uint64_t promised = object_->promised_size(); promised != unknown && promised != size_) {
    throw unavailable(fmt::format("cannot read {}: it has {} bytes, but {} are served. Check any proxy or mirror.",
                                  name_, promised, size_));
  }
  sha256_ = object_->promised_sha256();
  head_.resize(range.next());
  head_.shrink_to_fit();
}

void RemoteFile::read(std::uint64_t offset, void* out, std::size_t length) {
  auto* bytes = static_cast<char*>(out);
  const std::size_t known = offset < head_.size() ? head_.copy(bytes, length, offset) : 0;
  if (known == length) return;
  if (!is_downloaded_) {
    try {
      RangeReceiver range(*this, offset + known, bytes + known, length - known);
      return fetch(range);
    } catch (const AlreadyDownloaded&) {
      // It is read from the copy instead.
    }
  }
  download_->read(offset, bytes, length);
}

void RemoteFile::fetch(RangeReceiver& range) {
  Backoff backoff(client_, name_);
  for (int recoveries = 0; !range.is_complete();) {
    Request request = object_->request();
    const std::uint64_t before = range.next();
    const auto forgive_if_advanced = [&] {
      if (range.next() == before) return;
      backoff.note_progress();
      recoveries = 0;
    };
    try {
      bool worth_repeating = false;
      const Response answer = send(request, range, worth_repeating);
      if (answer.succeeded()) {
        range.finish();
        forgive_if_advanced();
      } else if (answer.is_transient()) {
        backoff.wait_after(request, answer);
      } else if (worth_repeating && ++recoveries <= max_recoveries) {
        continue;
      } else if (version_ && means_changed(answer.status)) {
        throw changed();
      } else if (answer.status == 416) {
        range.narrow(answer);
      } else {
        throw object_->refusal(name_, answer);
      }
    } catch (const NetworkError& error) {
      forgive_if_advanced();
      if (!range.is_complete() || error.kind() == NetworkError::Kind::lasting) backoff.wait_after(request, error);
    }
  }
}

Response RemoteFile::send(Request& request, RangeReceiver& range, bool& worth_repeating) {
  std::unique_lock lock(redirect_mutex_);
  if (const std::optional<Url> shortcut = failed_shortcuts_ < max_failed_shortcuts ? redirected_to_ : std::nullopt) {
    lock.unlock();
    const Request original = std::exchange(request, redirected(request, *shortcut));
    Response answer = client_.send(with_range(request, range), &range);
    lock.lock();
    if (answer.succeeded()) failed_shortcuts_ = 0;
    if (answer.succeeded() || answer.is_transient()) return answer;
    // It may have been signed, and have expired.
    if (redirected_to_ && redirected_to_->text() == shortcut->text()) {
      redirected_to_.reset();
      ++failed_shortcuts_;
    }
    request = original;
  }
  lock.unlock();
  return follow_redirects(request, range, worth_repeating);
}

Response RemoteFile::follow_redirects(Request& request, RangeReceiver& range, bool& worth_repeating) {
  const Request original = request;
  for (int hops = 0; hops <= max_redirects; ++hops) {
    Response answer = client_.send(with_range(request, range), &range);
    if (answer.succeeded() && hops > 0) {
      const std::lock_guard lock(redirect_mutex_);
      redirected_to_ = request.url;
    }
    if (answer.succeeded() || answer.is_transient()) return answer;
    worth_repeating = hops == 0 && object_->recover(request, answer);
    if (worth_repeating || !answer.is_redirect()) return answer;
    Url next = request.url.follow_securely(answer.header("location"));
    // That is how web servers say that an address is a folder, and what follows is a page that lists it.
    if (next.path == request.url.path + '/') throw not_found(name_ + " is not a file");
    request = redirected(original, std::move(next));
  }
  throw unavailable(
      fmt::format("cannot read {}: it is redirected more than {} times. Check the address.", name_, max_redirects));
}

Request RemoteFile::with_range(Request request, const RangeReceiver& range) const {
  request.headers["range"] = range.header();
  // A weak ETag never satisfies If-Match.
  if (version_ && version_->contains("etag") && version_->at("etag").starts_with('"'))
    request.headers["if-match"] = version_->at("etag");
  return request;
}

void RemoteFile::check_version(const Response& answer, std::uint64_t total_bytes) {
  if (!version_) {
    object_->pin(answer);
    version_ = object_->is_immutable() ? Headers() : version_of(answer);
    size_ = total_bytes;
    return;
  }
  if (size_ == unknown) size_ = total_bytes;
  if (total_bytes != unknown && total_bytes != size_) throw changed();
  for (const auto& [name, value] : *version_) {
    if (answer.headers.contains(name) && answer.header(name) != value) throw changed();
  }
}

Error RemoteFile::changed() const {
  return unavailable(name_ + " changed on the server while it was being read. Run again once nothing writes to it.");
}

}  // namespace lens::remote
