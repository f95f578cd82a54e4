#include "credentials.hpp"

#include <openssl/err.h>
#include <openssl/pem.h>

#include <algorithm>
#include <memory>

#include "transports/remote/http/text.hpp"

namespace lens::remote::gcs {
namespace {

std::string base64url(std::string_view bytes) {
  std::string encoded = text::base64(bytes);
  std::ranges::replace(encoded, '+', '-');
  std::ranges::replace(encoded, '/', '_');
  std::erase(encoded, '=');
  return encoded;
}

std::optional<std::string> rs256(std::string_view message, std::string_view pem) {
  const std::unique_ptr<BIO, decltype(&BIO_free)> input(BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())),
                                                        BIO_free);
  // OpenSSL would otherwise ask at the terminal.
  pem_password_cb* const no_password = [](char*, int, int, void*) { return -1; };
  const std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)> key(
      PEM_read_bio_PrivateKey(input.get(), nullptr, no_password, nullptr), EVP_PKEY_free);
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> signer(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  if (!key || !signer || EVP_PKEY_base_id(key.get()) != EVP_PKEY_RSA) return std::nullopt;

  auto size = static_cast<std::size_t>(EVP_PKEY_size(key.get()));
  std::string signature(size, '\0');
  if (EVP_DigestSignInit(signer.get(), nullptr, EVP_sha256(), nullptr, key.get()) != 1 ||
      EVP_DigestSign(signer.get(), reinterpret_cast<unsigned char*>(signature.data()), &size,
                     reinterpret_cast<const unsigned char*>(message.data()), message.size()) != 1) {
    return std::nullopt;
  }
  signature.resize(size);
  return signature;
}

}  // namespace

std::optional<std::string> signed_jwt(std::string_view header, std::string_view claims, std::string_view pem) {
  const std::string message = base64url(header) + '.' + base64url(claims);
  const std::optional<std::string> signature = rs256(message, pem);
  ERR_clear_error();  // libcurl reads the same queue
  if (!signature) return std::nullopt;
  return message + '.' + base64url(*signature);
}

}  // namespace lens::remote::gcs
