#include "signature.hpp"

#include <fmt/chrono.h>
#include <fmt/format.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>

#include <array>
#include <lens/sdk/error.hpp>

namespace lens::remote::s3 {
namespace {

const unsigned char* bytes_of(std::string_view text) { return reinterpret_cast<const unsigned char*>(text.data()); }

// `compute` fills the digest, or returns null as OpenSSL does.
template <class Compute>
std::string digest(Compute compute) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> bytes{};
  if (compute(bytes.data()) == nullptr) {
    throw Error(LENS_FAILED, "OpenSSL offers no SHA-256 to sign requests with. Check its configuration.");
  }
  return {bytes.begin(), bytes.end()};
}

std::string sha256(std::string_view text) {
  return digest([&](unsigned char* out) { return SHA256(bytes_of(text), text.size(), out); });
}

std::string hmac(std::string_view key, std::string_view text) {
  return digest([&](unsigned char* out) {
    return HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()), bytes_of(text), text.size(), out, nullptr);
  });
}

std::string hex(std::string_view bytes) {
  return fmt::format("{:02x}", fmt::join(bytes_of(bytes), bytes_of(bytes) + bytes.size(), ""));
}

}  // namespace

std::string canonical_query(const Parameters& parameters) {
  Parameters escaped;
  for (const auto& [name, value] : parameters) escaped[percent_encoded(name)] = percent_encoded(value);
  std::string query;
  for (const auto& [name, value] : escaped) query += fmt::format("{}{}={}", query.empty() ? "" : "&", name, value);
  return query;
}

void sign(Request& request, const Credentials& credentials, std::string_view region, std::time_t now) {
  const std::string time = fmt::format("{:%Y%m%dT%H%M%SZ}", fmt::gmtime(now));
  const std::string day = time.substr(0, time.find('T'));
  const std::string body_hash = hex(sha256(request.body));
  request.headers["host"] = request.url.authority;
  request.headers["x-amz-date"] = time;
  request.headers["x-amz-content-sha256"] = body_hash;
  if (!credentials.session_token.empty()) request.headers["x-amz-security-token"] = credentials.session_token;

  std::string names;
  std::string lines;
  for (const auto& [name, value] : request.headers) {
    names += (names.empty() ? "" : ";") + name;
    lines += fmt::format("{}:{}\n", name, value);
  }
  const std::string canonical = fmt::format("{}\n{}\n{}\n{}\n{}\n{}", request.method, request.url.path,
                                            request.url.query, lines, names, body_hash);
  const std::string scope = fmt::format("{}/{}/s3/aws4_request", day, region);
  const std::string statement = fmt::format("AWS4-HMAC-SHA256\n{}\n{}\n{}", time, scope, hex(sha256(canonical)));
  const std::string key = hmac(hmac(hmac(hmac("AWS4" + credentials.secret_key, day), region), "s3"), "aws4_request");
  request.headers["authorization"] = fmt::format("AWS4-HMAC-SHA256 Credential={}/{}, SignedHeaders={}, Signature={}",
                                                 credentials.access_key, scope, names, hex(hmac(key, statement)));
}

}  // namespace lens::remote::s3
