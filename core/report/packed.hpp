#pragma once

#include "support/output.hpp"

namespace lens::core {

// Writes what `content` writes in gzip and then Base64, which a browser undoes by itself.
void write_packed(const std::function<void(Output&)>& content, Output& out);

}  // namespace lens::core
