// Google Cloud Storage, by its JSON API.
#include <fmt/core.h>
#include <re2/re2.h>

#include "credentials.hpp"
#include "listing.hpp"
#include "settings.hpp"
#include "transports/remote/bucket_store.hpp"
#include "transports/remote/http/text.hpp"

namespace lens::remote::gcs {
namespace {

constexpr std::string_view bearer = "Bearer ";

void add_parameter(Url& url, std::string_view name, std::string_view value) {
  if (!value.empty()) url.query += fmt::format("{}{}={}", url.query.empty() ? "" : "&", name, percent_encoded(value));
}

bool mentions(const Response& answer, std::string_view words) {
  return lowered(answer.body).find(words) != std::string::npos;
}

// What the address means if it ends in a generation, as gcsfs spells one.
std::optional<BucketAddress> as_generation(const BucketAddress& literal) {
  static const RE2 fragment(R"((?s)(.*)#0*(\d+))", RE2::Latin1);
  static const RE2 query(R"(([^?]*)\?(?:[^#]*?&)??generation=0*(\d+)(?:&[^#]*)?#?)", RE2::Latin1);
  BucketAddress address{literal.bucket, ""};
  const auto matches = [&](const RE2& form) {
    return RE2::FullMatch(literal.key, form, &address.key, &address.version);
  };
  return (matches(fragment) || matches(query)) && !address.is_folder() ? std::optional(address) : std::nullopt;
}

class GcsStore final : public BucketStore {
 public:
  GcsStore(Client& client, const StoreOptions& options)
      : client_(client),
        endpoint_(storage_endpoint()),
        is_anonymous_(options.anonymous || endpoint_.is_emulator),
        requester_pays_(options.requester_pays),
        credentials_(is_anonymous_ ? Credentials{"", [] { return Expiring<std::string>{}; }}
                                   : default_credentials(client)),
        quota_project_(text::first_of({environment("GOOGLE_CLOUD_QUOTA_PROJECT"), credentials_.quota_project})),
        token_(credentials_.obtain) {}

 private:
  class GcsObject final : public Object {
   public:
    GcsObject(GcsStore& store, BucketAddress address)
        : store_(store), address_(std::move(address)), url_(store.url_of(address_)) {
      add_parameter(url_, "alt", "media");
    }

    Request request() override { return store_.request_for(url_); }
    void pin(const Response& first) override {
      address_.check_served_version(first.header("x-goog-generation"));
      add_parameter(url_, "ifGenerationMatch", first.header("x-goog-generation"));
    }
    bool recover(const Request& sent, const Response& answer) override { return store_.renew_if_refused(sent, answer); }
    [[nodiscard]] Error refusal(const std::string& name, const Response& answer) const override {
      if (answer.status == 404 && as_generation(address_)) {
        return not_found(name +
                         ": no such generation, and no file or folder of that name. List the generations with "
                         "`gcloud storage ls --all-versions`.");
      }
      return store_.refusal(name, answer).value_or(Object::refusal(name, answer));
    }

   private:
    GcsStore& store_;
    BucketAddress address_;
    Url url_;
  };

  std::unique_ptr<Object> object_at(BucketAddress address) override {
    return std::make_unique<GcsObject>(*this, std::move(address));
  }

  // "run#2" is as likely a name, so it selects a generation only if that exists.
  BucketAddress split_version(BucketAddress literal) override {
    const std::optional<BucketAddress> versioned = as_generation(literal);
    if (!versioned) return literal;
    const Url url = url_of(*versioned);
    const std::lock_guard lock(mutex_);
    if (!generation_exists_.contains(url.text())) {
      const bool exists = ask(fmt::format("gs://{}/{}", literal.bucket, literal.key), url).succeeded();
      generation_exists_[url.text()] = exists;
    }
    return generation_exists_[url.text()] ? *versioned : literal;
  }

  Page page(std::string_view text, const std::string& cursor) override {
    const BucketAddress folder = BucketAddress::parse(text);
    const std::string name = display(text);
    Url url = url_of({folder.bucket, ""});
    add_parameter(url, "prefix", folder.prefix());
    add_parameter(url, "delimiter", "/");
    add_parameter(url, "fields", "kind,items(name,size,generation),prefixes,nextPageToken");
    add_parameter(url, "pageToken", cursor);
    const Response answer = ask(name, url);
    if (auto found = parse_page(answer.body, folder.prefix()); found && answer.succeeded()) return std::move(*found);
    // Reading and listing are separate permissions.
    if (answer.status == 401 || answer.status == 403) {
      throw unsupported(fmt::format("{} cannot be listed (status {}). Grant storage.objects.list, or name a file.",
                                    name, answer.status));
    }
    if (answer.status == 404) throw not_found(name + ": no such bucket. Check its name.");
    throw refusal(name, answer)
        .value_or(unavailable(
            fmt::format("cannot list {}: the answer (status {}) is no complete GCS listing. Check the endpoint.", name,
                        answer.status)));
  }

  // An empty key gives the bucket's list of objects.
  [[nodiscard]] Url url_of(const BucketAddress& address) const {
    Url url = Url::parse(fmt::format("{}/b/{}/o", endpoint_.api, address.bucket));
    if (!address.key.empty()) url.path += '/' + percent_encoded(address.key);
    add_parameter(url, "generation", address.version);
    return url;
  }

  Request request_for(const Url& url) {
    Request request{url};
    if (const std::string token = token_.get(); !token.empty()) {
      request.headers["authorization"] = std::string(bearer) + token;
      if (!quota_project_.empty()) request.headers["x-goog-user-project"] = quota_project_;
    }
    if (requester_pays_) add_parameter(request.url, "userProject", billed_project());
    return request;
  }

  [[nodiscard]] std::string billed_project() const {
    std::string project = text::first_of({quota_project_, environment("GOOGLE_CLOUD_PROJECT"), credentials_.project});
    if (project.empty()) throw denied("--requester-pays needs a project to bill. Set GOOGLE_CLOUD_PROJECT.");
    return project;
  }

  bool renew_if_refused(const Request& sent, const Response& answer) {
    if (answer.status != 401 || !sent.headers.contains("authorization")) return false;
    token_.invalidate(sent.headers.at("authorization").substr(bearer.size()));
    return true;
  }

  Response ask(const std::string& name, const Url& url) {
    Request sent;
    const auto build = [&] { return sent = request_for(url); };
    const Response answer = client_.fetch(name, build);
    return renew_if_refused(sent, answer) ? client_.fetch(name, build) : answer;
  }

  // Nothing if GCS has no more to say than any server.
  std::optional<Error> refusal(const std::string& name, const Response& answer) {
    if (answer.status == 400 && mentions(answer, "requester pays")) {
      return denied(name + ": its bucket bills the reader. Add --requester-pays to accept that.");
    }
    if (answer.status == 400 && mentions(answer, "project")) {
      return denied(name + ": the project to bill is not valid. Check the quota project and GOOGLE_CLOUD_PROJECT.");
    }
    if (answer.status != 401 && answer.status != 403) return std::nullopt;
    return denied(fmt::format("{}: GCS refuses access (status {}). {}", name, answer.status, remedy(answer)));
  }

  std::string remedy(const Response& answer) {
    if (is_anonymous_) {
      return fmt::format("No credentials were sent, because of {}.",
                         endpoint_.is_emulator ? "STORAGE_EMULATOR_HOST" : "--anon");
    }
    if (token_.get().empty()) {
      return "No credentials were found, so it was tried anonymously. Run `gcloud auth application-default login`, or "
             "set GOOGLE_APPLICATION_CREDENTIALS.";
    }
    if (answer.status == 401) return fmt::format("A new token for {} was not accepted either.", credentials_.source);
    const char* permission = mentions(answer, "serviceusage")
                                 ? "serviceusage.services.use on the project that is billed"
                                 : "storage.objects.get on it";
    return fmt::format("Check the address, and that the credentials of {} have {}.", credentials_.source, permission);
  }

  Client& client_;
  Endpoint endpoint_;
  bool is_anonymous_;
  bool requester_pays_;
  Credentials credentials_;
  std::string quota_project_;
  Refreshing<std::string> token_;
  std::mutex mutex_;
  std::map<std::string, bool> generation_exists_;  // by address
};

}  // namespace
}  // namespace lens::remote::gcs

std::unique_ptr<lens::remote::Store> lens::remote::make_gcs_store(Client& client, const StoreOptions& options) {
  return std::make_unique<gcs::GcsStore>(client, options);
}
