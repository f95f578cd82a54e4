#include "decoding.hpp"

namespace lens::quantization {
namespace {

template <class Stored, class Convert>
void read_converted(const Parts& parts, std::size_t part, std::uint64_t first, std::span<float> out, Convert convert) {
  std::array<Stored, 4096> stored;  // NOLINT(cppcoreguidelines-pro-type-member-init): filled before it is read
  for (std::size_t done = 0; done < out.size(); done += stored.size()) {
    const std::size_t count = std::min(stored.size(), out.size() - done);
    parts.read(part, first + done, count, stored.data());
    for (std::size_t i = 0; i < count; ++i) out[done + i] = convert(stored[i]);
  }
}

}  // namespace

const std::array<float, 256>& byte_values(lens_dtype dtype) {
  static const auto tables = [] {
    std::array<std::array<float, 256>, LENS_F8_E8M0 + 1> all{};
    for (lens_dtype type = 1; type < all.size(); ++type) {
      for (std::uint16_t bits = 0; bits < 256; ++bits) all[type][bits] = pattern_value(type, bits);
    }
    return all;
  }();
  return tables.at(dtype);
}

void read_floats(const Parts& parts, std::size_t part, lens_dtype dtype, std::uint64_t first, std::span<float> out) {
  if (!is_float(dtype)) throw unsupported("a scale is not of a floating-point type");
  switch (dtype) {
    case LENS_F32: return parts.read(part, first, out);
    case LENS_F64:
      return read_converted<double>(parts, part, first, out, [](double x) { return static_cast<float>(x); });
    case LENS_F16:
      return read_converted<std::uint16_t>(parts, part, first, out, [](auto x) { return f16_to_float(x); });
    case LENS_BF16:
      return read_converted<std::uint16_t>(parts, part, first, out, [](auto x) { return bf16_to_float(x); });
    default:
      return read_converted<std::uint8_t>(parts, part, first, out,
                                          [&values = byte_values(dtype)](auto x) { return values[x]; });
  }
}

}  // namespace lens::quantization
