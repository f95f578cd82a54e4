// Decoders for `lens::Source::decode`.
#pragma once

#include <lens/abi/source.h>

namespace codecs {

// A raw deflate stream, as in a ZIP member. It consumes nothing past its end.
const lens_codec* deflate();

// One or more zstd frames in a row.
const lens_codec* zstd();

// UTF-8 text with one code point for each byte, which is how pickle protocol 2 writes bytes.
const lens_codec* latin1();

}  // namespace codecs
