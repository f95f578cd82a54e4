#include "report/packed.hpp"

#define ZLIB_CONST
#include <zlib.h>

#include <array>
#include <boost/archive/iterators/base64_from_binary.hpp>
#include <boost/archive/iterators/transform_width.hpp>

namespace lens::core {

void write_packed(const std::function<void(Output&)>& content, Output& out) {
  constexpr int gzip_window = 15 + 16, most_memory = 9;
  z_stream stream{};
  if (deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, gzip_window, most_memory, Z_DEFAULT_STRATEGY) != Z_OK)
    throw std::bad_alloc();
  const std::unique_ptr<z_stream, int (*)(z_stream*)> closer(&stream, deflateEnd);
  std::vector<Bytef> packed;
  const auto compress = [&](std::string_view text, int flush) {
    stream.next_in = reinterpret_cast<const Bytef*>(text.data());
    stream.avail_in = static_cast<uInt>(text.size());
    std::array<Bytef, 32 << 10> chunk;
    do {
      stream.next_out = chunk.data();
      stream.avail_out = chunk.size();
      deflate(&stream, flush);
      packed.insert(packed.end(), chunk.data(), stream.next_out);
    } while (stream.avail_out == 0);
  };
  Output plain([&](std::string_view text) { compress(text, Z_NO_FLUSH); });
  content(plain);
  plain.commit();
  compress({}, Z_FINISH);
  namespace iterators = boost::archive::iterators;
  using Base64 = iterators::base64_from_binary<iterators::transform_width<const Bytef*, 6, 8>>;
  out.write(std::string(Base64(packed.data()), Base64(packed.data() + packed.size())));
}

}  // namespace lens::core
