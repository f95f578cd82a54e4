#include "lib/msgpack/reader.hpp"

#include <bit>

namespace msgpack {

Value Reader::next() {
  const std::uint64_t type = big_endian(1);
  if (type < 0x80) return {Type::integer, type};
  if (type < 0x90) return {Type::map, type & 0xF};
  if (type < 0xA0) return {Type::list, type & 0xF};
  if (type < 0xC0) return {Type::text, type & 0x1F};
  if (type == 0xC0) return {Type::nil};
  if (type == 0xC1) throw lens::damaged("a byte is no msgpack type");
  if (type < 0xC4) return {Type::boolean, type & 1};
  if (type < 0xC7) return {Type::bytes, big_endian(1U << (type - 0xC4))};
  if (type < 0xCA) return extension(big_endian(1U << (type - 0xC7)));
  if (type == 0xCA) return {Type::real, 0, std::bit_cast<float>(static_cast<std::uint32_t>(big_endian(4)))};
  if (type == 0xCB) return {Type::real, 0, std::bit_cast<double>(big_endian(8))};
  if (type < 0xD0) return {Type::integer, big_endian(1U << (type & 3))};
  if (type < 0xD4) {
    const unsigned bytes = 1U << (type & 3);
    const unsigned unused_bits = 64 - 8 * bytes;
    const std::int64_t value = static_cast<std::int64_t>(big_endian(bytes) << unused_bits) >> unused_bits;
    return {value < 0 ? Type::negative : Type::integer, static_cast<std::uint64_t>(value)};
  }
  if (type < 0xD9) return extension(1U << (type - 0xD4));
  if (type < 0xDC) return {Type::text, big_endian(1U << (type - 0xD9))};
  if (type < 0xE0) return {type < 0xDE ? Type::list : Type::map, big_endian(2U << (type & 1))};
  return {Type::negative, type - 0x100};
}

std::string_view Reader::take(std::size_t length) {
  require(length);
  return input_.take(length);
}

void Reader::skip(std::uint64_t length) {
  require(length);
  input_.skip(length);
}

void Reader::require(std::uint64_t length) const {
  if (length > input_.source().size() - position()) throw EndsEarly(position() + length);
}

std::uint64_t Reader::big_endian(std::size_t length) {
  std::uint64_t number = 0;
  for (const char byte : take(length)) number = number << 8 | static_cast<unsigned char>(byte);
  return number;
}

Value Reader::extension(std::uint64_t length) {
  return {Type::extension, length, 0, static_cast<std::uint8_t>(big_endian(1))};
}

}  // namespace msgpack
