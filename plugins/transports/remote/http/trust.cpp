#include "trust.hpp"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <unistd.h>

#include <array>
#include <memory>

#include "client.hpp"
#include "text.hpp"

namespace lens::remote {
namespace {

struct FreeAuthorities {
  void operator()(X509_STORE* store) const { X509_STORE_free(store); }
};
using Authorities = std::unique_ptr<X509_STORE, FreeAuthorities>;

std::string or_empty(const char* text) { return text == nullptr ? "" : text; }

// Only then may a context of libcurl's be handed to the OpenSSL that this plugin links.
bool curl_uses_our_openssl(const curl_version_info_data& curl) {
  return or_empty(curl.ssl_version) == std::string("OpenSSL/") + OpenSSL_version(OPENSSL_VERSION_STRING);
}

// libcurl knows only where the machine that built it kept them.
const std::string& system_bundle() {
  static const std::string found = [] {
    const std::array<std::string, 5> places{
        or_empty(curl_version_info(CURLVERSION_NOW)->cainfo),
        "/etc/ssl/certs/ca-certificates.crt",                 // Debian, Ubuntu, Arch
        "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",  // RHEL, Fedora, Amazon Linux
        "/etc/ssl/ca-bundle.pem",                             // SUSE
        "/etc/ssl/cert.pem"};
    for (const std::string& place : places) {
      if (access(place.c_str(), R_OK) == 0) return place;
    }
    return places[1];
  }();
  return found;
}

// Null if they cannot be loaded.
Authorities load(const std::string& file, const std::string& folder) {
  Authorities store(X509_STORE_new());
  const bool is_loaded = store && X509_STORE_load_file(store.get(), file.c_str()) == 1 &&
                         (folder.empty() || X509_STORE_load_path(store.get(), folder.c_str()) == 1);
  ERR_clear_error();
  if (!is_loaded) return nullptr;
  // As in libcurl, an intermediate authority in the bundle is trusted without its root.
  X509_STORE_set_flags(store.get(), X509_V_FLAG_TRUSTED_FIRST | X509_V_FLAG_PARTIAL_CHAIN);
  return store;
}

// As PEM. Empty if the store has none.
std::string one_certificate(X509_STORE* store) {
  STACK_OF(X509)* const all = X509_STORE_get1_all_certs(store);
  const std::unique_ptr<BIO, decltype(&BIO_free)> text(BIO_new(BIO_s_mem()), BIO_free);
  const bool is_written = text && sk_X509_num(all) > 0 && PEM_write_bio_X509(text.get(), sk_X509_value(all, 0)) == 1;
  sk_X509_pop_free(all, X509_free);
  char* data = nullptr;
  const long size = is_written ? BIO_get_mem_data(text.get(), &data) : 0;
  return {data, data + size};
}

// Null where libcurl has to do the work, or to report why it cannot be done.
X509_STORE* shared_authorities(const std::string& file, const std::string& named_folder) {
  static const curl_version_info_data& curl = *curl_version_info(CURLVERSION_NOW);
  if (!curl_uses_our_openssl(curl)) return nullptr;
  static std::mutex mutex;
  static std::map<std::pair<std::string, std::string>, Authorities> loaded;
  const std::lock_guard lock(mutex);
  const auto [place, is_new] = loaded.try_emplace({file, named_folder});
  if (is_new) {
    place->second = load(file, text::first_of({named_folder, or_empty(curl.capath)}));
  }
  return place->second.get();
}

CURLcode verify_with(CURL* /*handle*/, void* context, void* store) {
  return SSL_CTX_set1_verify_cert_store(static_cast<SSL_CTX*>(context), store) == 1 ? CURLE_OK : CURLE_OUT_OF_MEMORY;
}

}  // namespace

std::string ca_bundle(const Request& request) {
  return text::first_of({request.ca_bundle, environment("CURL_CA_BUNDLE"), environment("REQUESTS_CA_BUNDLE"),
                         environment("SSL_CERT_FILE"), system_bundle()});
}

void configure_trust(CURL* handle, const Request& request) {
  curl_easy_setopt(handle, CURLOPT_PROXY_CAINFO, system_bundle().c_str());
  if (request.url.scheme != "https") return;
  const std::string file = ca_bundle(request);
  const std::string folder = environment("SSL_CERT_DIR");
  X509_STORE* const store = shared_authorities(file, folder);
  if (store != nullptr && curl_easy_setopt(handle, CURLOPT_SSL_CTX_FUNCTION, verify_with) == CURLE_OK) {
    curl_easy_setopt(handle, CURLOPT_SSL_CTX_DATA, store);
    // Given no authority at all, newer versions of libcurl parse their default bundle, or fail without it.
    std::string sample = one_certificate(store);
    curl_blob blob{sample.data(), sample.size(), CURL_BLOB_COPY};
    curl_easy_setopt(handle, CURLOPT_CAINFO_BLOB, &blob);
    curl_easy_setopt(handle, CURLOPT_CAINFO, nullptr);
    curl_easy_setopt(handle, CURLOPT_CAPATH, nullptr);
    return;
  }
  curl_easy_setopt(handle, CURLOPT_CAINFO, file.c_str());
  if (!folder.empty()) curl_easy_setopt(handle, CURLOPT_CAPATH, folder.c_str());
}

}  // namespace lens::remote
