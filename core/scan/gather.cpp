#include "scan/gather.hpp"

#include <bit>
#include <span>

namespace lens::core {
namespace {

constexpr std::uint64_t scratch_bytes = 256 << 10;
// Reading past a gap this small costs less than another system call.
constexpr std::uint64_t small_gap_bytes = 2048;
constexpr std::uint64_t tile = 32;

using Axes = std::span<const Axis>;

// Outermost in the source first, with neighbours that are contiguous on both sides joined. Never empty.
std::vector<Axis> simplified(std::vector<Axis> axes) {
  std::erase_if(axes, [](const Axis& axis) { return axis.size == 1; });
  std::ranges::stable_sort(axes, [](const Axis& a, const Axis& b) { return a.source_stride > b.source_stride; });
  std::vector<Axis> joined;
  for (const Axis& axis : axes) {
    if (!joined.empty() && joined.back().source_stride == axis.source_stride * axis.size &&
        joined.back().out_stride == axis.out_stride * axis.size) {
      joined.back() = {joined.back().size * axis.size, axis.source_stride, axis.out_stride};
    } else {
      joined.push_back(axis);
    }
  }
  if (joined.empty()) joined.push_back({1, 1, 1});
  return joined;
}

std::uint64_t span_of(Axes axes) {
  std::uint64_t span = 1;
  for (const Axis& axis : axes) span += (axis.size - 1) * axis.source_stride;
  return span;
}

bool is_run(const Axis& axis) { return axis.source_stride == 1 && axis.out_stride == 1; }

using Vector = std::uint8_t __attribute__((vector_size(16)));

// The elements of one half of `a` and of `b`, in turns.
template <std::size_t Bytes, std::size_t Half, std::size_t... Byte>
Vector interleaved(Vector a, Vector b, std::index_sequence<Byte...> /*unused*/) {
  return __builtin_shufflevector(a, b, (Byte / Bytes % 2 * 16 + Half * 8 + Byte / Bytes / 2 * Bytes + Byte % Bytes)...);
}

// Transposes a square whose side is one vector.
template <std::size_t Bytes>
void transpose_square(const std::byte* in, std::size_t in_pitch, std::byte* out, std::size_t out_pitch) {
  constexpr std::size_t side = sizeof(Vector) / Bytes;
  constexpr int rounds = std::countr_zero(side);
  constexpr std::make_index_sequence<sizeof(Vector)> bytes;
  Vector rows[side];
#pragma GCC unroll 16
  for (std::size_t i = 0; i < side; ++i) std::memcpy(&rows[i], in + i * in_pitch, sizeof(Vector));
#pragma GCC unroll 4
  for (int round = 0; round < rounds; ++round) {
    Vector next[side];
#pragma GCC unroll 8
    for (std::size_t i = 0; i < side / 2; ++i) {
      next[2 * i] = interleaved<Bytes, 0>(rows[i], rows[i + side / 2], bytes);
      next[2 * i + 1] = interleaved<Bytes, 1>(rows[i], rows[i + side / 2], bytes);
    }
#pragma GCC unroll 16
    for (std::size_t i = 0; i < side; ++i) rows[i] = next[i];
  }
#pragma GCC unroll 16
  for (std::size_t i = 0; i < side; ++i) std::memcpy(out + i * out_pitch, &rows[i], sizeof(Vector));
}

// Rows that lie a power of two apart compete for the same few cache lines, so each line is touched only once, by way
// of a copy.
template <std::size_t Bytes>
void transpose_tile(const std::byte* in, std::size_t in_pitch, std::byte* out, std::size_t out_pitch) {
  constexpr std::size_t side = sizeof(Vector) / Bytes;
  constexpr std::size_t pitch = tile * Bytes;
  alignas(64) std::byte before[tile * pitch];
  alignas(64) std::byte after[tile * pitch];
  for (std::size_t i = 0; i < tile; ++i) std::memcpy(before + i * pitch, in + i * in_pitch, pitch);
  for (std::size_t i = 0; i < tile; i += side) {
    for (std::size_t j = 0; j < tile; j += side)
      transpose_square<Bytes>(before + i * pitch + j * Bytes, pitch, after + j * pitch + i * Bytes, pitch);
  }
  for (std::size_t i = 0; i < tile; ++i) std::memcpy(out + i * out_pitch, after + i * pitch, pitch);
}

// In tiles, because one side of a transposition always moves against the cache. `Bytes` is 0 for an unusual size.
template <std::size_t Bytes>
void copy_plane(Axis outer, Axis inner, std::size_t any_bytes, const std::byte* in, std::byte* out) {
  const std::size_t bytes = Bytes != 0 ? Bytes : any_bytes;
  for (std::uint64_t i0 = 0; i0 < outer.size; i0 += tile) {
    for (std::uint64_t j0 = 0; j0 < inner.size; j0 += tile) {
      const std::uint64_t count = std::min(tile, inner.size - j0);
      if constexpr (Bytes != 0) {
        if (count == tile && i0 + tile <= outer.size && outer.source_stride == 1 && inner.out_stride == 1) {
          transpose_tile<Bytes>(in + (i0 + j0 * inner.source_stride) * Bytes, inner.source_stride * Bytes,
                                out + (i0 * outer.out_stride + j0) * Bytes, outer.out_stride * Bytes);
          continue;
        }
      }
      for (std::uint64_t i = i0; i < std::min(i0 + tile, outer.size); ++i) {
        const std::byte* from = in + (i * outer.source_stride + j0 * inner.source_stride) * bytes;
        std::byte* to = out + (i * outer.out_stride + j0 * inner.out_stride) * bytes;
        for (std::uint64_t j = 0; j < count; ++j) {
          std::memcpy(to + j * inner.out_stride * bytes, from + j * inner.source_stride * bytes, bytes);
        }
      }
    }
  }
}

// `axes` has at least two entries, and the last is the innermost of the output.
void scatter(Axes axes, std::size_t bytes, const std::byte* in, std::byte* out) {
  const Axis& outer = axes.front();
  if (axes.size() > 2 || is_run(axes.back())) {
    for (std::uint64_t i = 0; i < outer.size; ++i) {
      const std::byte* from = in + i * outer.source_stride * bytes;
      std::byte* to = out + i * outer.out_stride * bytes;
      if (axes.size() > 2) {
        scatter(axes.subspan(1), bytes, from, to);
      } else {
        std::memcpy(to, from, axes.back().size * bytes);
      }
    }
    return;
  }
  const auto copy = bytes == 1   ? copy_plane<1>
                    : bytes == 2 ? copy_plane<2>
                    : bytes == 4 ? copy_plane<4>
                    : bytes == 8 ? copy_plane<8>
                                 : copy_plane<0>;
  copy(outer, axes.back(), bytes, in, out);
}

void scatter_any_order(std::vector<Axis> axes, std::size_t bytes, const std::byte* in, std::byte* out) {
  const auto innermost = std::min_element(axes.begin(), axes.end(),
                                          [](const Axis& a, const Axis& b) { return a.out_stride < b.out_stride; });
  std::rotate(innermost, innermost + 1, axes.end());
  if (axes.size() == 1) axes.insert(axes.begin(), {1, 0, 0});
  scatter(axes, bytes, in, out);
}

struct Gatherer {
  std::size_t bytes;
  const ReadBytes& read;
  Buffer& scratch;

  void run(Axes axes, std::uint64_t offset, std::byte* out) const {
    const Axis& outer = axes.front();
    if (axes.size() == 1 && is_run(outer)) return read(offset, out, outer.size * bytes);
    const Axes inner = axes.subspan(1);
    const std::uint64_t inner_bytes = span_of(inner) * bytes;
    const std::uint64_t step_bytes = outer.source_stride * bytes;
    if (inner_bytes > scratch_bytes && !inner.empty()) {
      for (std::uint64_t i = 0; i < outer.size; ++i)
        run(inner, offset + i * step_bytes, out + i * outer.out_stride * bytes);
      return;
    }
    // Several steps of the outer axis go through the scratch space at once: as they lie, or packed if far apart.
    const bool packed = step_bytes > inner_bytes + small_gap_bytes;
    const std::uint64_t pitch_bytes = packed ? inner_bytes : step_bytes;
    const std::uint64_t batch = pitch_bytes == 0 ? outer.size : std::max<std::uint64_t>(1, scratch_bytes / pitch_bytes);
    std::vector<Axis> in_scratch(axes.begin(), axes.end());
    for (std::uint64_t first = 0; first < outer.size; first += batch) {
      const std::uint64_t count = std::min(batch, outer.size - first);
      const std::uint64_t total_bytes = (count - 1) * pitch_bytes + inner_bytes;
      std::byte* held = scratch.reserve(total_bytes);
      if (packed) {
        for (std::uint64_t i = 0; i < count; ++i)
          read(offset + (first + i) * step_bytes, held + i * pitch_bytes, inner_bytes);
      } else {
        read(offset + first * step_bytes, held, total_bytes);
      }
      in_scratch.front() = {count, pitch_bytes / bytes, outer.out_stride};
      scatter_any_order(in_scratch, bytes, held, out + first * outer.out_stride * bytes);
    }
  }
};

}  // namespace

void gather(std::vector<Axis> axes, std::size_t element_bytes, const ReadBytes& read, std::byte* out, Buffer& scratch) {
  Gatherer{element_bytes, read, scratch}.run(simplified(std::move(axes)), 0, out);
}

}  // namespace lens::core
