#include "remote_file.hpp"

#include <fmt/core.h>
#include <re2/re2.h>

#include <utility>

#include "http/backoff.hpp"
#include "http/text.hpp"
#include "lib/encoding/encoding.hpp"
#include "range_receiver.hpp"

namespace lens::remote {
namespace {

constexpr int max_redirects = 10;
constexpr int max_recoveries = 3;
constexpr std::size_t max_doubts = 3;
// A server that yields less for each attempt would take days over a model.
constexpr std::uint64_t least_progress_bytes = 8 << 10;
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

// A page that a store holds in a checkpoint's place is damage, and comes by range and without this label.
bool is_web_page(const Response& answer, std::string_view start) {
  static const RE2 prose(R"(^\s*([^\s\x00-\x1F{\[][^\x00]*)?$)", RE2::Latin1);
  static const RE2 markup(R"((?i)^\s*<(!doctype html|!--|\?xml|(html|head|body|meta|title|script|h1|div|p)[\s>]))",
                          RE2::Latin1);
  if (lowered(answer.header("content-type")).find("html") != std::string::npos)
    return RE2::PartialMatch(encoding::to_utf8(start), prose);
  return answer.status == 200 && RE2::PartialMatch(encoding::to_utf8(start), markup);
}

Request redirected(const Request& original, Url url) {
  Request request = original;
  if (url.origin() != original.url.origin()) request.headers.clear();
  if (!url.userinfo.empty()) request.headers["authorization"] = url.basic_authorization();
  request.url = std::move(url);
  return request;
}

}  // namespace

RemoteFile::RemoteFile(Client& client, std::unique_ptr<Object> object, std::string name)
    : client_(client), object_(std::move(object)), name_(std::move(name)) {
  fetch_head();
  const std::uint64_t promised = object_->promised_size();
  if (is_web_page(first_answer_, head_)) {
    throw unavailable(
        fmt::format("cannot read {}: the server answers with a web page, such as a proxy's sign-in page. Open the "
                    "address in a browser to see it. If it is a folder, end its address with a slash.",
                    name_));
  }
  if (promised != unknown && promised != size_) {
    throw unavailable(fmt::format("cannot read {}: it has {} bytes, but {} are served. Check any proxy or mirror.",
                                  name_, promised, size_));
  }
  sha256_ = object_->promised_sha256();
  object_->pin(std::exchange(first_answer_, {}));
}

void RemoteFile::fetch_head() {
  // A short answer with status 200 may be a small file, or only the range, or a proxy's notice. The file stays the
  // same when another range is asked for.
  for (std::size_t attempt = 0; attempt < max_doubts; ++attempt) {
    const std::uint64_t earlier = std::exchange(size_, unknown);
    version_.reset();
    head_.resize(head_bytes - attempt);
    RangeReceiver range(*this, 0, head_.data(), head_.size());
    fetch(range);
    if (!range.is_whole() || size_ > head_bytes || size_ == earlier || size_ == object_->promised_size()) {
      head_.resize(range.next());
      return head_.shrink_to_fit();
    }
  }
  throw unavailable(fmt::format(
      "cannot read {}: the server sends a range with status 200, and no size. Check any proxy or cache in between.",
      name_));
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
  std::uint64_t last_progress = range.next();
  for (int recoveries = 0; !range.is_complete();) {
    Request request = object_->request();
    const auto has_advanced = [&] {
      if (range.next() - last_progress < least_progress_bytes) return false;
      last_progress = range.next();
      backoff.note_progress();
      recoveries = 0;
      return true;
    };
    try {
      bool worth_repeating = false;
      const Response answer = send(request, range, worth_repeating);
      if (answer.succeeded()) {
        range.finish();
        if (!has_advanced() && !range.is_complete()) {
          throw NetworkError(NetworkError::Kind::interrupted, "the server sends next to nothing for each request");
        }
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
      has_advanced();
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
    first_answer_ = answer;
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
