// Stands in for libcurl's transfers, by the linker's --wrap. No socket is opened and no name is resolved.
//
// Each file of the input answers one request, in the order of their names: a status line, headers, an empty line and a
// body. The body "#N" stands for N bytes of `content_at`, from where the answer says that they begin.
#pragma once

#include <cstdint>

#include "files.hpp"

namespace lens::fuzz {

inline char content_at(std::uint64_t offset) { return static_cast<char>(offset % 251); }

// It is a failure if this is sent to any origin but `trusted_origin` and the Hub's own.
inline constexpr std::string_view secret = "SECRET-OF-THE-USER";
inline constexpr std::string_view trusted_origin = "http://127.0.0.1:1";

// Until the next call.
void script_server(const Files& answers);

// Whether every successful answer to a request for a range has been made of `content_at`.
bool has_served_only_content();

}  // namespace lens::fuzz
