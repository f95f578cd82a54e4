// What the remote transport parses. Only pure functions are called: nothing is requested, resolved or started.
#include "targets.hpp"
#include "transports/remote/gcs/listing.hpp"
#include "transports/remote/http/backoff.hpp"
#include "transports/remote/hub.hpp"
#include "transports/remote/s3/answers.hpp"
#include "transports/remote/s3/endpoints.hpp"
#include "transports/remote/s3/notation.hpp"

namespace lens::fuzz {
namespace {

namespace s3 = remote::s3;

std::string text_in(const Files& files, std::string_view name) {
  const std::string* text = files.find(name);
  return text == nullptr ? "" : *text;
}

bool parse_url(const std::string& text, const std::string& location) {
  if (remote::percent_decoded(remote::percent_encoded(text)) != text) fail("percent-encoding loses bytes");
  const remote::Url url = remote::Url::parse(remote::percent_decoded(text)).follow_securely(location);
  if (url.text().find_first_of("\r\n ") != std::string::npos) fail("an address can break a request's first line");
  return !url.host().empty() && !url.display().empty();
}

// The other files are its headers.
bool parse_answer(const Files& files, const std::string& body) {
  remote::Response answer{.headers = files.contents, .body = body};
  answer.status = static_cast<long>(answer.number("status").value_or(200) % 1000);
  if (const auto pause = remote::requested_pause(answer); pause && pause->count() < 0) fail("a pause is negative");
  s3::suggests_expiry(answer);
  s3::lacks_permission(answer);
  s3::refusal("name", answer, "");
  remote::hub_refusal("name", answer, true);
  const pugi::xml_document document = s3::parse_xml(body);
  s3::parse_time(s3::xml_text(document, "Expiration"));
  std::optional<remote::Page> page = s3::parse_page(document, files.path);
  if (!page) page = remote::gcs::parse_page(body, files.path);
  if (!page) page = remote::parse_hub_page(answer, files.path);
  if (!page) return s3::is_passing_fault(answer) || !s3::error_code(answer).empty();
  for (const Entry& entry : page->entries) {
    if (entry.name.empty() || entry.name == ".." || entry.name.find('/') != std::string::npos) {
      fail("a listed name leads out of its folder");
    }
  }
  return true;
}

// The other files are its variables.
bool parse_aws_files(const Files& files) {
  const ScratchFile config(text_in(files, "config"));
  const ScratchFile credentials(text_in(files, "credentials"));
  const s3::Settings settings([&](std::string_view name) {
    if (name == "AWS_CONFIG_FILE") return config.path();
    return name == "AWS_SHARED_CREDENTIALS_FILE" ? credentials.path() : text_in(files, name);
  });
  s3::shell_words(settings.in_profile("credential_process"));
  s3::sts_url(settings);
  s3::container_url(settings);
  s3::instance_metadata_url(settings);
  return !s3::S3Endpoint(settings).url(remote::BucketAddress::parse(files.path), settings.region()).text().empty();
}

}  // namespace

bool fuzz_remote(const Files& files) {
  if (const std::string* url = files.find("url")) return parse_url(*url, text_in(files, "location"));
  if (const std::string* time = files.find("time")) return s3::parse_time(*time).has_value();
  if (const std::string* body = files.find("body")) return parse_answer(files, *body);
  if (files.path.starts_with("s3://")) return parse_aws_files(files);
  const std::string hub = files.path.starts_with("hf://") ? files.path : remote::hub_address_of_page(files.path);
  return !hub.empty() && !remote::HubAddress::parse(hub).repository.empty();
}

}  // namespace lens::fuzz
