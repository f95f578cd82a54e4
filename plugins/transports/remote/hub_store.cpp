// The Hugging Face Hub. Each file is resolved once, since the Hub limits resolves and not downloads, and all files of
// a repository come from the commit that its first answer named.
#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "http/text.hpp"
#include "hub.hpp"
#include "lib/hashes/hashes.hpp"

namespace lens::remote {
namespace {

using text::first_of;

constexpr int max_hub_redirects = 5;

// In a SHA-1 repository, small files have a shorter hash there.
std::string sha256_of(const Response& response) {
  std::string tag = first_of({response.header("x-linked-etag"), response.succeeded() ? response.header("etag") : ""});
  if (tag.starts_with("W/")) tag.erase(0, 2);
  std::erase(tag, '"');
  return hashes::is_sha256(tag) ? tag : "";
}

class HubStore final : public Store {
 public:
  HubStore(Client& client, const StoreOptions& options)
      : client_(client), endpoint_(hub_endpoint()), token_(options.anonymous ? "" : hub_token()) {
    if (options.anonymous) endpoint_.userinfo.clear();
  }

  std::unique_ptr<Object> object(std::string_view address) override {
    const std::string path = HubAddress::parse(address).path;
    if (path.empty() || path.ends_with('/')) return nullptr;
    return std::make_unique<HubObject>(*this, std::string(address));
  }

  // Asking for a file that most models have fixes the commit, and shows a missing or gated repository by name.
  std::optional<std::uint32_t> folder_kind(std::string_view address) override {
    (void)resolved(join(address, true, "config.json"), std::string(address), nullptr);
    if (is_absent_from_its_parent(address)) return std::nullopt;
    return LENS_ENTRY_MAYBE_FOLDER;
  }

  Page page(std::string_view folder, const std::string& cursor) override {
    HubAddress address = HubAddress::parse(folder);
    while (address.path.ends_with('/')) address.path.pop_back();
    const bool is_bucket = address.revision.empty();
    Url url = at(fmt::format("/api/{}/{}/tree{}{}{}", address.kind, address.repository, revision_segment(address),
                             address.path.empty() ? "" : "/", percent_encoded(address.path, is_bucket ? "" : "/")));
    if (is_bucket) url.query = "recursive=false";
    if (!cursor.empty()) {
      // A mirror may pass on the Hub's own link, of which only the query is of use.
      const Url next = url.follow(cursor);
      if (next.origin() == url.origin()) url.path = next.path;
      url.query = next.query;
    }
    const Response response = follow_within_hub("GET", url, std::string(folder));
    if (!response.succeeded()) {
      // Mirrors often lack this interface.
      const bool is_declined = std::ranges::count(std::array{401, 403, 404, 405, 501}, response.status) > 0;
      throw Error(is_declined ? LENS_UNSUPPORTED : LENS_UNAVAILABLE,
                  fmt::format("{} cannot be listed (status {}). Run again later.", folder, response.status));
    }
    if (std::optional<Page> found = parse_hub_page(response, address.path)) return std::move(*found);
    throw unavailable(
        fmt::format("cannot list {}: the answer is no listing. Check HF_ENDPOINT and any proxy.", folder));
  }

  std::string join(std::string_view base, bool base_is_folder, std::string_view path) override {
    // In "hf://gpt2/config.json", the file would be taken for the model's name.
    const HubAddress address = HubAddress::parse(base);
    if (address.repository.find('/') != std::string::npos || base.find('@') != std::string_view::npos) {
      return Store::join(base, base_is_folder, path);
    }
    return fmt::format("hf://{}{}@main/{}", address.kind_prefix(), address.repository, path);
  }

 private:
  struct Location {
    Url url;
    std::uint64_t size = unknown;
    bool is_immutable = false;
    std::string sha256 = {};
  };

  struct Answer {
    std::optional<Location> location = {};  // nothing if the repository has no such file
    bool is_certain = false;                // a bare 404 may be a proxy's
  };

  struct Resolution {
    std::mutex mutex;
    Answer answer;
  };

  class HubObject final : public Object {
   public:
    HubObject(HubStore& store, std::string address) : store_(store), address_(std::move(address)) {}

    Request request() override { return store_.request_for("GET", location().url); }
    [[nodiscard]] bool is_immutable() const override { return location().is_immutable; }
    [[nodiscard]] std::uint64_t promised_size() const override { return location().size; }
    [[nodiscard]] std::string promised_sha256() const override { return location().sha256; }

    // A signed address lasts about an hour.
    bool recover(const Request& sent, const Response& answer) override {
      if (answer.is_redirect() || answer.status == 416 || answer.headers.contains("x-error-code")) return false;
      (void)store_.resolved(address_, address_, &sent.url);
      return true;
    }

    // The Hub has said that the file exists, so it must not be reported as a missing shard.
    [[nodiscard]] Error refusal(const std::string& name, const Response& answer) const override {
      const Error error =
          answer.headers.contains("x-error-code") ? store_.refusal(name, answer) : Object::refusal(name, answer);
      if (error.status() != LENS_NOT_FOUND) return error;
      return unavailable(
          fmt::format("cannot read {}: the Hub has it, but its storage answers with status {}. Run again later.", name,
                      answer.status));
    }

   private:
    [[nodiscard]] Location location() const {
      if (auto found = store_.resolved(address_, address_, nullptr)) return std::move(*found);
      throw not_found(address_ + ": the repository has no such file. Check the path and the revision.");
    }

    HubStore& store_;
    std::string address_;
  };

  // Spares a misspelt file name the resolves of every usual name below it.
  bool is_absent_from_its_parent(std::string_view address) {
    while (address.ends_with('/')) address.remove_suffix(1);
    if (HubAddress::parse(address).path.empty()) return false;
    const std::size_t slash = address.rfind('/');
    try {
      return std::ranges::count(list(address.substr(0, slash)), address.substr(slash + 1), &Entry::name) == 0;
    } catch (const Error& error) {
      if (error.status() != LENS_UNSUPPORTED) throw;
      return false;
    }
  }

  [[nodiscard]] Url at(const std::string& path) const { return Url::parse(endpoint_.origin() + endpoint_.path + path); }

  [[nodiscard]] Request request_for(const char* method, const Url& url) const {
    Request request{.url = url, .method = method};
    // As in the Hub's client, a password in the endpoint takes the token's place.
    std::string credentials =
        first_of({url.basic_authorization(), url.origin() == endpoint_.origin() ? endpoint_.basic_authorization() : "",
                  is_hub(url) && !token_.empty() ? "Bearer " + token_ : ""});
    if (!credentials.empty()) request.headers["authorization"] = std::move(credentials);
    return request;
  }

  // A mirror sends on to the Hub what it does not have.
  [[nodiscard]] bool is_hub(const Url& url) const {
    return url.origin() == endpoint_.origin() || (url.scheme == "https" && is_public_hub(url));
  }

  static std::string key_of(const HubAddress& address) {
    return address.kind + '/' + address.repository + '@' + address.revision;
  }

  bool has_answered(const HubAddress& address) {
    const std::lock_guard lock(mutex_);
    return commits_.contains(key_of(address));
  }

  std::string revision_of(const HubAddress& address) {
    const std::lock_guard lock(mutex_);
    const auto commit = commits_.find(key_of(address));
    return commit == commits_.end() || commit->second.empty() ? address.revision : commit->second;
  }

  // With its leading slash. A bucket has none.
  std::string revision_segment(const HubAddress& address) {
    return address.revision.empty() ? "" : '/' + percent_encoded(revision_of(address));
  }

  // Keeps the first commit that is named, and says whether `commit` agrees with it.
  bool pin(const HubAddress& address, const std::string& commit) {
    const std::lock_guard lock(mutex_);
    std::string& pinned = commits_[key_of(address)];
    if (pinned.empty()) pinned = commit;
    return commit.empty() || commit == pinned;
  }

  // Leaves `url` at the last address asked. A redirect to a file's content is returned, not followed.
  Response follow_within_hub(const char* method, Url& url, const std::string& name) {
    Headers facts;
    for (int hops = 0; hops <= max_hub_redirects; ++hops) {
      Response response = client_.fetch(name, [&] { return request_for(method, url); });
      for (const char* fact : {"x-repo-commit", "x-linked-size"}) {
        if (!response.header(fact).empty()) facts.try_emplace(fact, response.header(fact));
        if (facts.contains(fact)) response.headers[fact] = facts[fact];
      }
      if (!response.is_redirect() || response.headers.contains("x-linked-etag")) return response;
      Url next = url.follow_securely(response.header("location"));
      // A listing has no content elsewhere, and may be handed on to any server.
      if (!is_hub(next) && method == std::string_view("HEAD")) return response;
      url = std::move(next);
    }
    throw unavailable(fmt::format("cannot read {}: the Hub redirects it in a circle. Check HF_ENDPOINT.", name));
  }

  // Without a Range header, because the signed address would then be valid for that range alone.
  Answer resolve(const HubAddress& address, const std::string& name) {
    // Until the first answer, one request at a time: two could see different commits.
    std::unique_lock first(first_resolve_mutex_);
    if (has_answered(address)) first.unlock();
    const std::string revision = revision_of(address);
    const std::string asked = fmt::format("/resolve{}/", revision_segment(address));
    Url url = at(
        fmt::format("/{}{}{}{}", address.kind_prefix(), address.repository, asked, percent_encoded(address.path, "/")));
    const Response response = follow_within_hub("HEAD", url, name);
    const std::string commit = response.header("x-repo-commit");
    const bool is_informative = !commit.empty() || response.succeeded() || response.is_redirect();
    const bool has_moved = is_informative && !pin(address, commit) && revision != revision_of(address);
    if (first) first.unlock();
    if (has_moved) return resolve(address, name);
    Location found{url, response.number("x-linked-size").value_or(unknown), false, sha256_of(response)};
    if (response.is_redirect()) {
      found.url = url.follow_securely(response.header("location"));
      found.is_immutable = !commit.empty();
      return {found, true};
    }
    if (response.succeeded()) {
      // The Hub serves this file itself, and the branch may move between two ranges.
      if (const std::size_t place = url.path.find(asked); place != std::string::npos) {
        found.url.path.replace(place, asked.size(), fmt::format("/resolve{}/", revision_segment(address)));
      }
      if (found.size == unknown && !response.headers.contains("content-encoding")) {
        found.size = response.number("content-length").value_or(unknown);
      }
      return {found, true};
    }
    const std::string code = response.header("x-error-code");
    if (response.status == 404 && (code.empty() || code == "EntryNotFound")) return {std::nullopt, !code.empty()};
    throw refusal(name, response);
  }

  // Resolves again if the known address is still the `expired` one, which many threads report at once.
  std::optional<Location> resolved(const std::string& address, const std::string& name, const Url* expired) {
    std::unique_lock all(mutex_);
    Resolution& file = resolutions_[address];
    all.unlock();
    const std::lock_guard lock(file.mutex);
    const std::optional<Location>& known = file.answer.location;
    if (!file.answer.is_certain || (expired != nullptr && known && known->url.text() == expired->text())) {
      Answer answer = resolve(HubAddress::parse(address), name);
      // A file that was there a moment ago is not missing from the checkpoint.
      if (answer.location || !known) file.answer = std::move(answer);
      // The transport does not believe that a file is absent once it has been listed.
      if (!file.answer.is_certain) (void)is_absent_from_its_parent(address);
    }
    return known;
  }

  [[nodiscard]] Error refusal(const std::string& name, const Response& response) const {
    return hub_refusal(name, response, !token_.empty());
  }

  Client& client_;
  Url endpoint_;
  std::string token_;
  std::mutex first_resolve_mutex_;
  std::mutex mutex_;
  std::map<std::string, std::string> commits_;  // empty where a mirror has answered without naming one
  std::map<std::string, Resolution> resolutions_;
};

}  // namespace

std::unique_ptr<Store> make_hub_store(Client& client, const StoreOptions& options) {
  return std::make_unique<HubStore>(client, options);
}

}  // namespace lens::remote
