// Deflate streams that hold whole files, and so are read in any order.
#pragma once

#include <optional>

#include <lens/sdk/finding.hpp>
#include <lens/sdk/source.hpp>

namespace archive {

// As in a ZIP member.
const lens_codec* seekable_deflate();

struct Gunzipped {
  lens::Source content;  // as far as it can be decoded
  std::optional<lens::Finding> damage;
};

// Decodes all of it, since nothing else tells its size. That also verifies its CRC-32.
Gunzipped gunzip(const lens::Source& file);

}  // namespace archive
