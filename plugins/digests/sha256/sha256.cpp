// These functions run the same code as EVP's, and allocate nothing. EVP crashes if it is refused memory as it starts.
#define OPENSSL_API_COMPAT 0x10101000L
#include <openssl/sha.h>

#include <array>
#include <memory>

#include <lens/sdk/export.hpp>

namespace {

SHA256_CTX* context_of(void* state) { return static_cast<SHA256_CTX*>(state); }

void check(int result) {
  if (result != 1) throw std::runtime_error("OpenSSL could not compute SHA-256");
}

lens_status create(void** state, const lens_sink* error) {
  return lens::guard(error, [&] {
    auto context = std::make_unique<SHA256_CTX>();
    check(SHA256_Init(context.get()));
    *state = context.release();
  });
}

lens_status update(void* state, lens_str bytes, const lens_sink* error) {
  return lens::guard(error, [&] { check(SHA256_Update(context_of(state), bytes.data, bytes.size)); });
}

lens_status finish(void* state, const lens_sink* hex, const lens_sink* error) {
  return lens::guard(error, [&] {
    constexpr std::string_view digits = "0123456789abcdef";
    std::array<unsigned char, 32> digest{};
    check(SHA256_Final(digest.data(), context_of(state)));
    for (const unsigned char byte : digest) lens::write(hex, std::string{digits[byte >> 4], digits[byte & 15]});
  });
}

const lens_digest table{
    sizeof table, LENS_DIGEST_SHA256, create, update, finish, [](void* state) { delete context_of(state); }};

}  // namespace

LENS_PLUGIN("sha256", "Hashes whole files whose SHA-256 is known", lens_extension{LENS_EXT_DIGEST, &table})
