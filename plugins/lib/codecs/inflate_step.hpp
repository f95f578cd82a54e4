#pragma once

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <climits>
#include <lens/sdk/source.hpp>

namespace codecs {

// Sets the step's counts, and returns zlib's status.
inline int inflate_step(z_stream& stream, lens_codec_step& step) {
  const auto in_bytes = static_cast<uInt>(std::min<std::size_t>(step.in_bytes, UINT_MAX));
  const auto out_bytes = static_cast<uInt>(std::min<std::size_t>(step.out_bytes, UINT_MAX));
  stream.next_in = static_cast<const Bytef*>(step.in);
  stream.avail_in = in_bytes;
  stream.next_out = static_cast<Bytef*>(step.out);
  stream.avail_out = out_bytes;
  const int status = inflate(&stream, Z_NO_FLUSH);
  if (status == Z_MEM_ERROR) throw std::bad_alloc();
  step.consumed_bytes = in_bytes - stream.avail_in;
  step.produced_bytes = out_bytes - stream.avail_out;
  return status;
}

}  // namespace codecs
