#include "session.hpp"

#include <fmt/core.h>

#include "answers.hpp"
#include "notation.hpp"

namespace lens::remote::s3 {

Session::Session(Client& client, const StoreOptions& options, const Settings& settings)
    : client_(client),
      options_(options),
      endpoint_(settings),
      default_region_(settings.region()),
      ca_bundle_(settings.ca_bundle()),
      credentials_([this] { return obtain_credentials(); }) {}

Request Session::request(const BucketAddress& address, Parameters query, const char* method) {
  const std::string region = region_of(address.bucket);
  Request request{.url = endpoint_.url(address, region),
                  .method = method,
                  .ca_bundle = ca_bundle_,
                  .is_passing_fault = is_passing_fault};
  if (!address.version.empty()) query["versionId"] = address.version;
  request.url.query = canonical_query(query);
  if (options_.requester_pays) request.headers["x-amz-request-payer"] = "requester";
  if (const std::optional<Credentials> credentials = credentials_.get()) {
    sign(request, *credentials, region, std::time(nullptr) + clock_offset_seconds_);
  }
  return request;
}

bool Session::recover(const std::string& bucket, const Request& sent, const Response& answer) {
  if (suggests_expiry(answer)) return renew_credentials(sent);
  if (error_code(answer) == "RequestTimeTooSkewed") return correct_clock(answer);
  return answer.status <= 400 && correct_region(bucket, sent, answer);
}

Error Session::refusal(const std::string& name, const Response& answer) {
  if (options_.anonymous) return s3::refusal(name, answer, "No credentials were sent, because of --anon.");
  const std::optional<Credentials> credentials = credentials_.get();
  return s3::refusal(name, answer,
                     credentials ? fmt::format("The credentials came from {}.", credentials->source)
                                 : "No AWS credentials were found: set AWS_PROFILE, or AWS_ACCESS_KEY_ID and "
                                   "AWS_SECRET_ACCESS_KEY.");
}

Expiring<std::optional<Credentials>> Session::obtain_credentials() {
  if (options_.anonymous) return {};
  // The files are read again, since login tools write new keys to them.
  if (const Found found = find_credentials(Settings(environment), client_)) {
    had_credentials_ = true;
    return {found->value, found->expiry};
  }
  if (had_credentials_)
    throw denied("the AWS credentials cannot be renewed: their source no longer has any. Run again.");
  return {};
}

bool Session::renew_credentials(const Request& sent) {
  const std::string token = value_in(sent.headers, "x-amz-security-token");
  if (token.empty()) return false;
  const auto was_sent = [&](const std::optional<Credentials>& keys) { return keys && keys->session_token == token; };
  credentials_.invalidate_if(was_sent);
  return !was_sent(credentials_.get());
}

bool Session::correct_clock(const Response& answer) {
  std::tm server{};
  if (strptime(answer.header("date").c_str(), "%a, %d %b %Y %H:%M:%S GMT", &server) == nullptr) return false;
  clock_offset_seconds_ = timegm(&server) - std::time(nullptr);
  return true;
}

bool Session::correct_region(const std::string& bucket, const Request& sent, const Response& answer) {
  const std::string region = region_named_by(bucket, answer);
  // It becomes part of a host name.
  if (!is_word(region, "-_")) return false;
  {
    const std::lock_guard lock(mutex_);
    regions_[bucket] = region;
  }
  // Judged by what was sent, since another thread may have learnt the region meanwhile.
  const std::string authorization = value_in(sent.headers, "authorization");
  if (authorization.empty()) return sent.url.origin() != endpoint_.url({bucket, ""}, region).origin();
  return authorization.find(fmt::format("/{}/s3/aws4_request", region)) == std::string::npos;
}

std::string Session::region_named_by(const std::string& bucket, const Response& answer) {
  for (const std::string& region : {answer.header("x-amz-bucket-region"), xml_text(parse_xml(answer.body), "Region")}) {
    if (!region.empty()) return region;
  }
  const std::string code = error_code(answer);
  if (code != "PermanentRedirect" && code != "TemporaryRedirect" && code != "AuthorizationHeaderMalformed" &&
      code != "IllegalLocationConstraintException") {
    return "";
  }
  const auto head = [&] { return request({bucket, ""}, {}, "HEAD"); };
  return client_.fetch("s3://" + bucket, head).header("x-amz-bucket-region");
}

std::string Session::region_of(const std::string& bucket) {
  const std::lock_guard lock(mutex_);
  return regions_.try_emplace(bucket, default_region_).first->second;
}

}  // namespace lens::remote::s3
