#include "formats/numpy/header.hpp"

#include <fmt/core.h>

#include "lib/pickle/input.hpp"
#include "lib/torch/view.hpp"

namespace npy {
namespace {

constexpr std::uint64_t max_header_bytes = 1 << 20;

Header interpret(const pickle::Node& dict, std::uint64_t data_offset) {
  const pickle::Node& order = dict.find("fortran_order");
  if (dict.entries().size() != 6 || !order.is(pickle::Kind::boolean) || !dict.find("shape").is(pickle::Kind::tuple)) {
    throw lens::damaged("its header does not give just a descr, a fortran_order and a shape");
  }
  Header header{ndarray::dtype_of_descr(dict.find("descr")), torch::read_shape(dict.find("shape")), {}, data_offset, 0};
  header.stride_elements = torch::dense_strides(header.shape, order.is_true());
  header.end_offset = lens::checked_add(data_offset, header.array().bytes());
  return header;
}

}  // namespace

std::optional<Header> read_header(const lens::Source& source, std::uint64_t offset) {
  pickle::Input input(source, offset);
  try {
    for (const char expected : magic) {
      if (input.take(1).front() != expected) throw lens::damaged("it does not begin with NumPy's signature");
    }
    const unsigned major = input.byte();
    const unsigned minor = input.byte();
    if (major < 1 || major > 3 || minor != 0) {
      throw lens::unsupported(
          fmt::format("it is in version {}.{} of the .npy format, and only 1.0 to 3.0 are read", major, minor));
    }
    const std::uint64_t length = input.unsigned_integer(major == 1 ? 2 : 4);
    if (length > source.size() - input.position()) return std::nullopt;
    if (length > max_header_bytes) throw lens::unsupported("its header is above the limit of 1 MiB");
    pickle::Arena arena;
    const pickle::Node& dict = parse_literal(input.take(length), major == 3, arena);
    return interpret(dict, input.position());
  } catch (const pickle::EndsEarly&) {
    return std::nullopt;
  }
}

}  // namespace npy
