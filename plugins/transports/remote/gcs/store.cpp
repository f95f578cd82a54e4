// Google Cloud Storage, by its JSON API.
#include "transports/remote/store.hpp"

#include <fmt/core.h>

#include <set>

#include "credentials.hpp"
#include "json.hpp"
#include "settings.hpp"
#include "transports/remote/http/text.hpp"

namespace lens::remote::gcs {
namespace {

constexpr std::string_view bearer = "Bearer ";

struct Address {
  std::string bucket;
  std::string name;

  explicit Address(std::string_view address) {
    const std::string_view rest = address.substr(address.find("://") + 3);
    bucket = rest.substr(0, rest.find('/'));
    name = rest.substr(std::min(rest.size(), bucket.size() + 1));
    if (bucket.empty() || percent_encoded(bucket) != bucket) {
      throw unsupported("a GCS address has the form gs://bucket[/path]. Check its spelling.");
    }
  }
};

void add_parameter(Url& url, std::string_view name, std::string_view value) {
  if (!value.empty()) url.query += fmt::format("{}{}={}", url.query.empty() ? "" : "&", name, percent_encoded(value));
}

bool mentions(const Response& answer, std::string_view words) {
  return text::lowered(answer.body).find(words) != std::string::npos;
}

// What is directly below `prefix`, where folders end in a slash. Emulators may list deeper names too.
void add_names(const Json& page, const std::string& prefix, std::set<std::string>& names) {
  const auto add = [&](const std::string& path) {
    if (!path.starts_with(prefix)) return;
    const std::string name = path.substr(prefix.size());
    const std::size_t slash = name.find('/');
    if (!name.empty() && slash != 0) names.insert(slash == std::string::npos ? name : name.substr(0, slash + 1));
  };
  for (const Json& item : field(page, "items")) add(text_of(item, "name"));
  for (const Json& folder : field(page, "prefixes")) add(text_of(folder));
}

class GcsStore final : public Store {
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

  std::unique_ptr<Object> object(std::string_view address) override {
    const Address parsed(address);
    if (parsed.name.empty() || parsed.name.ends_with('/')) return nullptr;
    Url url = objects_of(parsed);
    url.path += '/' + percent_encoded(parsed.name);
    add_parameter(url, "alt", "media");
    return std::make_unique<GcsObject>(*this, std::move(url));
  }

  Page page(std::string_view folder, const std::string& cursor) override {
    const Address address(folder);
    const std::string prefix = address.name.empty() || address.name.ends_with('/') ? address.name : address.name + '/';
    Url url = objects_of(address);
    add_parameter(url, "prefix", prefix);
    add_parameter(url, "delimiter", "/");
    add_parameter(url, "fields", "items(name),prefixes,nextPageToken");
    add_parameter(url, "pageToken", cursor);
    const Json answer = fetch_page(std::string(folder), url);
    std::set<std::string> names;
    add_names(answer, prefix, names);
    Page found{.entries = {}, .next = text_of(answer, "nextPageToken")};
    for (const std::string& name : names) found.entries.push_back({name.substr(0, name.find('/')), name.ends_with('/')});
    return found;
  }

 private:
  class GcsObject final : public Object {
   public:
    GcsObject(GcsStore& store, Url url) : store_(store), url_(std::move(url)) {}

    Request request() override { return store_.request_for(url_); }
    void pin(const Response& first) override {
      add_parameter(url_, "ifGenerationMatch", first.header("x-goog-generation"));
    }
    bool recover(const Request& sent, const Response& answer) override { return store_.renew_if_refused(sent, answer); }
    [[nodiscard]] Error refusal(const std::string& name, const Response& answer) const override {
      return store_.refusal(name, answer).value_or(Object::refusal(name, answer));
    }

   private:
    GcsStore& store_;
    Url url_;
  };

  [[nodiscard]] Url objects_of(const Address& address) const {
    return Url::parse(fmt::format("{}/b/{}/o", endpoint_.api, address.bucket));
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

  Json fetch_page(const std::string& folder, const Url& url) {
    Request sent;
    const auto build = [&] { return sent = request_for(url); };
    Response answer = client_.fetch(folder, build);
    if (renew_if_refused(sent, answer)) answer = client_.fetch(folder, build);
    if (Json page = parse_json(answer.body); answer.succeeded() && page.is_object()) return page;
    // Reading and listing are separate permissions.
    if (answer.status == 401 || answer.status == 403) throw unsupported(folder + " may not be listed");
    if (answer.status == 404) throw not_found(folder + ": no such bucket. Check its name.");
    throw refusal(folder, answer)
        .value_or(unavailable(fmt::format("cannot list {}: the answer (status {}) is no listing. Check the endpoint.",
                                          folder, answer.status)));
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
};

}  // namespace
}  // namespace lens::remote::gcs

std::unique_ptr<lens::remote::Store> lens::remote::make_gcs_store(Client& client, const StoreOptions& options) {
  return std::make_unique<gcs::GcsStore>(client, options);
}
