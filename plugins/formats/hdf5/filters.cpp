#include "formats/hdf5/filters.hpp"

#include <fmt/core.h>
#include <isa-l/igzip_lib.h>
#include <zstd.h>
#include <zstd_errors.h>

#include <array>
#include <cstring>
#include <memory>

namespace hdf5 {
namespace {

constexpr std::uint64_t gzip_id = 1;
constexpr std::uint64_t shuffle_id = 2;
constexpr std::uint64_t fletcher_id = 3;
constexpr std::uint64_t lzf_id = 32000;
constexpr std::uint64_t zstd_id = 32015;

bool is_skipped(std::uint32_t mask, std::size_t position) { return position < 32 && (mask >> position & 1) != 0; }

std::string filter_name(std::uint64_t id) {
  constexpr std::array<std::pair<std::uint64_t, const char*>, 10> names{{{4, "szip"},
                                                                         {5, "nbit"},
                                                                         {6, "scaleoffset"},
                                                                         {307, "bzip2"},
                                                                         {32001, "blosc"},
                                                                         {32004, "lz4"},
                                                                         {32008, "bitshuffle"},
                                                                         {32013, "zfp"},
                                                                         {32017, "sz"},
                                                                         {32026, "blosc2"}}};
  for (const auto& [known, name] : names) {
    if (known == id) return name;
  }
  return fmt::format("number {}", id);
}

std::string inflated(std::string& bytes, std::size_t most) {
  std::string out(most, '\0');
  const auto state = std::make_unique_for_overwrite<inflate_state>();
  isal_inflate_init(state.get());
  state->crc_flag = ISAL_ZLIB;
  state->next_in = reinterpret_cast<std::uint8_t*>(bytes.data());
  state->avail_in = bytes.size();
  state->next_out = reinterpret_cast<std::uint8_t*>(out.data());
  state->avail_out = out.size();
  if (isal_inflate(state.get()) != ISAL_DECOMP_OK || state->block_state != ISAL_BLOCK_FINISH) {
    throw lens::damaged("its gzip stream is corrupt");
  }
  out.resize(most - state->avail_out);
  return out;
}

std::string from_zstd(const std::string& bytes, std::size_t most) {
  std::string out(most, '\0');
  const std::size_t length = ZSTD_decompress(out.data(), most, bytes.data(), bytes.size());
  if (ZSTD_getErrorCode(length) == ZSTD_error_memory_allocation) throw std::bad_alloc();
  if (ZSTD_isError(length) != 0) throw lens::damaged("its zstd stream is corrupt");
  out.resize(length);
  return out;
}

// A control byte begins either up to 32 literals, or a copy of earlier output with 3 bits of length and 13 of distance.
std::string from_lzf(const std::string& bytes, std::size_t most) {
  const auto require = [](bool condition) {
    if (!condition) throw lens::damaged("its lzf stream is corrupt");
  };
  std::string out(most, '\0');
  std::size_t used = 0;
  std::size_t made = 0;
  const auto next = [&]() -> std::size_t {
    require(used < bytes.size());
    return static_cast<unsigned char>(bytes[used++]);
  };
  while (used < bytes.size()) {
    const std::size_t control = next();
    if (control < 32) {
      require(control < bytes.size() - used && control < most - made);
      std::memcpy(&out[made], &bytes[used], control + 1);
      used += control + 1;
      made += control + 1;
      continue;
    }
    const std::size_t length = 2 + (control >> 5 == 7 ? 7 + next() : control >> 5);
    const std::size_t distance = 1 + ((control & 31) << 8 | next());
    require(distance <= made && length <= most - made);
    for (const std::size_t end = made + length; made < end; ++made) out[made] = out[made - distance];
  }
  out.resize(made);
  return out;
}

// The inner loop has a fixed length, so that the compiler turns it into vector code.
template <std::size_t Width>
std::size_t interleave(const char* __restrict planes, std::size_t count, char* __restrict out) {
  constexpr std::size_t run = 64;
  std::size_t done = 0;
  for (; done + run <= count; done += run) {
    for (std::size_t i = 0; i < run; ++i) {
#pragma GCC unroll 8
      for (std::size_t plane = 0; plane < Width; ++plane)
        out[(done + i) * Width + plane] = planes[plane * count + done + i];
    }
  }
  return done;
}

// The filter stores the first bytes of all elements, then all second ones, and so on, and last what is left over.
std::string unshuffled(const std::string& bytes, std::size_t width) {
  if (width == 0) throw lens::damaged("its shuffle filter has no element size");
  std::string out = bytes;
  const std::size_t count = bytes.size() / width;
  std::size_t done = 0;
  if (width == 2) done = interleave<2>(bytes.data(), count, out.data());
  if (width == 4) done = interleave<4>(bytes.data(), count, out.data());
  if (width == 8) done = interleave<8>(bytes.data(), count, out.data());
  for (; done < count; ++done) {
    for (std::size_t plane = 0; plane < width; ++plane) out[done * width + plane] = bytes[plane * count + done];
  }
  return out;
}

// Over big-endian 16-bit words, in ones' complement: only a sum of zeros is 0.
std::uint32_t fletcher32(std::string_view bytes) {
  constexpr std::size_t run_bytes = 1 << 16;
  const auto reduced = [](std::uint64_t sum) { return sum == 0 ? 0 : (sum - 1) % 0xFFFF + 1; };
  const auto* data = reinterpret_cast<const unsigned char*>(bytes.data());
  std::uint64_t low = 0;
  std::uint64_t high = 0;
  for (std::size_t at = 0; at + 1 < bytes.size();) {
    for (const std::size_t end = std::min(at + run_bytes, bytes.size() - 1); at < end; at += 2) {
      low += data[at] << 8 | data[at + 1];
      high += low;
    }
    low = reduced(low);
    high = reduced(high);
  }
  if (bytes.size() % 2 != 0) {
    low += data[bytes.size() - 1] << 8;
    high += low;
  }
  return reduced(high) << 16 | reduced(low);
}

void strip_checksum(std::string& bytes) {
  std::uint32_t stored = 0;
  if (bytes.size() < sizeof stored) throw lens::damaged("it is too short for its checksum");
  std::memcpy(&stored, &bytes[bytes.size() - sizeof stored], sizeof stored);
  bytes.resize(bytes.size() - sizeof stored);
  const std::uint32_t computed = fletcher32(bytes);
  // Early versions of the library summed little-endian words.
  const std::uint32_t swapped = (computed & 0x00FF00FF) << 8 | (computed >> 8 & 0x00FF00FF);
  if (stored != computed && stored != swapped) {
    throw lens::damaged(
        fmt::format("its Fletcher-32 checksum is {:08x}, and the file recorded {:08x}", computed, stored));
  }
}

}  // namespace

std::optional<std::string> missing_filter(const Dataset& dataset) {
  for (std::size_t i = 0; i < dataset.filters.size(); ++i) {
    const std::uint64_t id = dataset.filters[i].id;
    if (id == gzip_id || id == shuffle_id || id == fletcher_id || id == lzf_id || id == zstd_id) continue;
    const auto needs_it = [&](const Chunk& chunk) { return !is_skipped(chunk.skipped_filters, i); };
    if (std::ranges::any_of(dataset.chunks, needs_it)) return filter_name(id);
  }
  return std::nullopt;
}

std::string decode_chunk(std::string bytes, std::span<const Filter> filters, std::uint32_t skipped_filters,
                         std::size_t decoded_bytes) {
  for (std::size_t i = filters.size(); i-- > 0;) {
    if (is_skipped(skipped_filters, i)) continue;
    // Earlier filters may have added a checksum, or compressed to more than they were given.
    const std::size_t most = decoded_bytes + (i == 0 ? 0 : decoded_bytes / 128) + 256;
    switch (filters[i].id) {
      case gzip_id: bytes = inflated(bytes, most); break;
      case shuffle_id: bytes = unshuffled(bytes, filters[i].parameter); break;
      case fletcher_id: strip_checksum(bytes); break;
      case lzf_id: bytes = from_lzf(bytes, most); break;
      case zstd_id: bytes = from_zstd(bytes, most); break;
      default: throw lens::unsupported("lens lacks the HDF5 filter " + filter_name(filters[i].id));
    }
  }
  if (bytes.size() != decoded_bytes) {
    throw lens::damaged(fmt::format("it holds {} bytes, and its shape needs {}", bytes.size(), decoded_bytes));
  }
  return bytes;
}

}  // namespace hdf5
