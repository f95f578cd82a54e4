#include <openssl/evp.h>

#include <array>
#include <memory>

#include <lens/sdk/export.hpp>

namespace {

EVP_MD_CTX* context_of(void* state) { return static_cast<EVP_MD_CTX*>(state); }

void check(int result) {
  if (result != 1) throw std::runtime_error("OpenSSL could not compute SHA-256");
}

lens_status create(void** state, const lens_sink* error) {
  return lens::guard(error, [&] {
    std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
    check(context ? EVP_DigestInit_ex(context.get(), EVP_sha256(), nullptr) : 0);
    *state = context.release();
  });
}

lens_status update(void* state, lens_str bytes, const lens_sink* error) {
  return lens::guard(error, [&] { check(EVP_DigestUpdate(context_of(state), bytes.data, bytes.size)); });
}

lens_status finish(void* state, const lens_sink* hex, const lens_sink* error) {
  return lens::guard(error, [&] {
    constexpr std::string_view digits = "0123456789abcdef";
    std::array<unsigned char, 32> digest{};
    check(EVP_DigestFinal_ex(context_of(state), digest.data(), nullptr));
    for (const unsigned char byte : digest) lens::write(hex, std::string{digits[byte >> 4], digits[byte & 15]});
  });
}

const lens_digest table{sizeof table, "sha256", create,
                        update,       finish,   [](void* state) { EVP_MD_CTX_free(context_of(state)); }};

}  // namespace

LENS_PLUGIN("sha256", "Hashes whole files for --verify-sha256", lens_extension{LENS_EXT_DIGEST, &table})
