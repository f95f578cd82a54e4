#include "answers.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "notation.hpp"

namespace lens::remote::s3 {
namespace {

struct Explanation {
  std::string_view code;
  lens_status status;
  std::string_view cause;
  std::string_view remedy;
};

constexpr std::string_view renew = "Log in again, or renew the session token.";
constexpr std::string_view set_region = "Set AWS_REGION to the bucket's region, and check the endpoint.";

constexpr auto explanations = std::to_array<Explanation>({
    {"NoSuchKey", LENS_NOT_FOUND, "no such file or folder", "Check the address."},
    {"NoSuchBucket", LENS_NOT_FOUND, "no such bucket", "Check its name and the endpoint."},
    {"InvalidBucketName", LENS_NOT_FOUND, "no such bucket", "Check its name and the endpoint."},
    {"InvalidObjectState", LENS_UNAVAILABLE, "the object is archived",
     "Restore it with `aws s3api restore-object`, and run again once that has finished."},
    {"InvalidAccessKeyId", LENS_DENIED, "the access key is unknown",
     "Check it and the endpoint, or use --anon for a public bucket."},
    {"SignatureDoesNotMatch", LENS_DENIED, "the signature is refused", "Check the secret access key."},
    {"ExpiredToken", LENS_DENIED, "the credentials have expired", renew},
    {"TokenRefreshRequired", LENS_DENIED, "the credentials have expired", renew},
    {"InvalidToken", LENS_DENIED, "the session token is refused", renew},
    {"InvalidTokenId", LENS_DENIED, "the session token is refused", renew},
    {"RequestTimeTooSkewed", LENS_DENIED, "this machine's clock is too far from the server's", "Set the clock."},
    {"PermanentRedirect", LENS_UNAVAILABLE, "the bucket is elsewhere", set_region},
    {"IllegalLocationConstraintException", LENS_UNAVAILABLE, "the bucket is elsewhere", set_region},
    {"AuthorizationHeaderMalformed", LENS_DENIED, "the region or the form of the access key is wrong",
     "Check the key, and set AWS_REGION to the bucket's region."},
});

Explanation explanation_of(const Response& answer) {
  const auto known = std::ranges::find(explanations, error_code(answer), &Explanation::code);
  if (known != explanations.end()) return *known;
  if (answer.status == 404) return explanations.front();
  if (answer.status == 407) return {"", LENS_DENIED, "the proxy refuses access", "Check the proxy's credentials."};
  if (answer.status == 401 || answer.status == 403) {
    return {"", LENS_DENIED, "access is refused",
            "Check the permission s3:GetObject, and whether the bucket needs --requester-pays. Without s3:ListBucket, "
            "a missing key is refused too, and a folder's address must end in a slash."};
  }
  return {"", LENS_UNAVAILABLE, "the request is rejected", "Check the address, the endpoint and the region."};
}

}  // namespace

std::string error_code(const Response& answer) {
  const std::string code = xml_text(parse_xml(answer.body), "Code");
  return is_word(code, ".") && code.size() <= 64 ? code : "";
}

std::string cause_of(const Response& answer) {
  const std::string code = error_code(answer);
  return code.empty() ? fmt::format("status {}", answer.status) : code;
}

bool is_passing_fault(const Response& answer) {
  // The codes that botocore tries again.
  constexpr auto codes = std::to_array<std::string_view>(
      {"BandwidthLimitExceeded", "EC2ThrottledException", "IDPCommunicationError", "LimitExceededException",
       "PriorRequestNotComplete", "ProvisionedThroughputExceededException", "RequestLimitExceeded", "RequestThrottled",
       "RequestThrottledException", "RequestTimeout", "RequestTimeoutException", "SlowDown", "ThrottledException",
       "Throttling", "ThrottlingException", "TooManyRequestsException", "TransactionInProgressException"});
  return std::ranges::find(codes, error_code(answer)) != codes.end();
}

bool suggests_expiry(const Response& answer) {
  // MinIO forgets a temporary key once it has expired.
  return explanation_of(answer).remedy == renew || error_code(answer) == "InvalidAccessKeyId";
}

bool lacks_permission(const Response& answer) {
  const std::string code = error_code(answer);
  return (answer.status == 401 || answer.status == 403) && (code == "AccessDenied" || code.empty());
}

Error refusal(const std::string& name, const Response& answer, const std::string& identity) {
  const Explanation explanation = explanation_of(answer);
  return {explanation.status, fmt::format("{}: {} ({}). {}{}", name, explanation.cause, cause_of(answer),
                                          explanation.status == LENS_DENIED ? identity + ' ' : "", explanation.remedy)};
}

}  // namespace lens::remote::s3
