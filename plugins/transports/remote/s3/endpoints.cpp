#include "endpoints.hpp"

#include <arpa/inet.h>
#include <fmt/core.h>

#include <lens/sdk/error.hpp>

#include "notation.hpp"
#include "transports/remote/http/text.hpp"

namespace lens::remote::s3 {
namespace {

const char* domain_of(std::string_view region) {
  if (region.starts_with("cn-")) return "amazonaws.com.cn";
  if (region.starts_with("eusc-")) return "amazonaws.eu";
  if (region.starts_with("us-iso-")) return "c2s.ic.gov";
  if (region.starts_with("us-isob-")) return "sc2s.sgov.gov";
  return "amazonaws.com";
}

Url aws_url(std::string_view service, std::string_view region) {
  return Url::parse(fmt::format("https://{}.{}.{}", service, region, domain_of(region)));
}

// `setting` says where the text comes from. The text is not quoted, since it may hold a password.
Url configured_url(const std::string& text, std::string_view setting) {
  try {
    return Url::parse_endpoint(text);
  } catch (const Error&) {
    throw unavailable(fmt::format("{} is not of the form http(s)://host[:port][/path]. Correct it.", setting));
  }
}

// A name with dots would not match the wildcard in the server's certificate.
bool fits_host_name(const std::string& bucket, const Url& endpoint) {
  return is_word(bucket, endpoint.scheme == "https" ? "-" : "-.") && bucket == lowered(bucket) && bucket.size() >= 3 &&
         bucket.size() <= 63 && !bucket.starts_with('-') && !bucket.ends_with('-');
}

std::optional<in_addr> ipv4_address(const std::string& host) {
  in_addr address{};
  return inet_pton(AF_INET, host.c_str(), &address) == 1 ? std::optional(address) : std::nullopt;
}

bool is_container_host(const std::string& host) {
  const std::optional<in_addr> address = ipv4_address(host);
  return (address && ntohl(address->s_addr) >> 24 == 127) || host == "localhost" || host == "[::1]" ||
         host == "169.254.170.2" || host == "169.254.170.23" || host == "[fd00:ec2::23]";
}

}  // namespace

S3Endpoint::S3Endpoint(const Settings& settings)
    : style_(nested_value(settings.in_profile("s3"), "addressing_style")),
      service_(settings.is_on("AWS_USE_FIPS_ENDPOINT", "use_fips_endpoint") ? "s3-fips" : "s3") {
  if (settings.is_on("AWS_USE_DUALSTACK_ENDPOINT", "use_dualstack_endpoint")) service_ += ".dualstack";
  if (const std::string custom = settings.custom_endpoint("s3", "AWS_ENDPOINT_URL_S3"); !custom.empty()) {
    custom_ = configured_url(custom, "the S3 endpoint (AWS_ENDPOINT_URL_S3, AWS_ENDPOINT_URL or endpoint_url)");
  }
}

Url S3Endpoint::url(const BucketAddress& address, const std::string& region) const {
  Url url = custom_ ? *custom_ : aws_url(service_, region);
  while (url.path.ends_with('/')) url.path.pop_back();
  url.query.clear();
  const bool wants_host = custom_ ? style_ == "virtual" : style_ != "path";
  const bool is_named = !ipv4_address(url.host()) && !url.host().starts_with('[');
  if (wants_host && is_named && fits_host_name(address.bucket, url)) {
    url.authority.insert(0, address.bucket + '.');
  } else {
    url.path += '/' + address.bucket;
  }
  if (!address.key.empty() || url.path.empty()) url.path += '/' + percent_encoded(address.key, "/");
  return url;
}

Url sts_url(const Settings& settings) {
  const std::string custom = settings.custom_endpoint("sts", "AWS_ENDPOINT_URL_STS");
  if (custom.empty()) return aws_url("sts", settings.region());
  return configured_url(custom, "the STS endpoint (AWS_ENDPOINT_URL_STS, AWS_ENDPOINT_URL or endpoint_url)");
}

std::optional<Url> container_url(const Settings& settings) {
  const std::string relative = settings.variable("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI");
  const std::string full =
      relative.empty() ? settings.variable("AWS_CONTAINER_CREDENTIALS_FULL_URI") : "http://169.254.170.2" + relative;
  if (full.empty()) return std::nullopt;
  const std::string setting = fmt::format("AWS_CONTAINER_CREDENTIALS_{}_URI", relative.empty() ? "FULL" : "RELATIVE");
  Url url = configured_url(full, setting);
  if (url.scheme != "https" && !is_container_host(url.host())) {
    throw denied(
        fmt::format("{} leads to {}, which was not asked for credentials. Use https, a loopback address, or "
                    "the address of the ECS or EKS agent.",
                    setting, url.host()));
  }
  return url;
}

std::optional<Url> instance_metadata_url(const Settings& settings) {
  if (lowered(settings.variable("AWS_EC2_METADATA_DISABLED")) == "true") return std::nullopt;
  std::string text = settings.get("AWS_EC2_METADATA_SERVICE_ENDPOINT", "ec2_metadata_service_endpoint");
  if (text.empty()) {
    const std::string mode =
        settings.get("AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE", "ec2_metadata_service_endpoint_mode");
    text = lowered(mode) == "ipv6" ? "http://[fd00:ec2::254]" : "http://169.254.169.254";
  }
  Url url = configured_url(text, "AWS_EC2_METADATA_SERVICE_ENDPOINT");
  if (!url.path.ends_with('/')) url.path += '/';
  return url;
}

}  // namespace lens::remote::s3
