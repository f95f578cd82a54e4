// Any range of any layout against its definition. The libraries' own decoders are the measure in
// tests/integration/test_float_schemes.py.
#include "lib/quantization/scaled_floats.hpp"

#include <doctest/doctest.h>

#include <cstring>
#include <random>

#include "lib/quantization/parts.hpp"

namespace lens::quantization {
namespace {

struct Stored {
  std::vector<std::uint8_t> codes;
  std::vector<std::uint8_t> scales;
  std::vector<float> globals;

  template <class Element>
  static void copy(const std::vector<Element>& part, std::uint64_t first, std::size_t count, void* out) {
    if (first + count > part.size()) throw damaged("out of range");
    std::memcpy(out, &part[first], count * sizeof(Element));
  }

  std::vector<float> decode(const ScaledFloats& layout, std::uint64_t first, std::size_t count) {
    const auto read = [](const lens_parts* self, size_t part, uint64_t at, size_t length, void* out,
                         const lens_sink* error) {
      const Stored& stored = *static_cast<Stored*>(self->host_data);
      return guard(error, [&] {
        part == 2 ? copy(stored.globals, at, length, out)
                  : copy(part == 0 ? stored.codes : stored.scales, at, length, out);
      });
    };
    const lens_parts parts{sizeof parts, this, read};
    std::vector<float> values(count);
    layout(Parts(&parts), first, values);
    return values;
  }
};

Stored random_parts(const ScaledFloats& layout, std::uint64_t matrices, std::mt19937& random) {
  const Shape shape{layout.rows, layout.columns};
  const Shape grid = layout.is_swizzled ? swizzled_shape(shape, layout.block) : scale_shape(shape, layout.block);
  Stored stored;
  stored.codes.resize(matrices * layout.rows * layout.columns / (layout.packing == Packing::none ? 1 : 2));
  stored.scales.resize(matrices * grid[0] * grid[1]);
  for (std::uint8_t& code : stored.codes) code = static_cast<std::uint8_t>(random() % 127 + random() % 2 * 128);
  for (std::uint8_t& scale : stored.scales) scale = static_cast<std::uint8_t>(random() % 127);
  while (stored.globals.size() < matrices) stored.globals.push_back(static_cast<float>(random() % 99 + 1) / 7);
  return stored;
}

float defined_value(const ScaledFloats& layout, const Stored& stored, std::uint64_t element) {
  const std::uint64_t matrix = element / (layout.rows * layout.columns);
  const std::uint64_t row = layout.is_transposed ? element % layout.rows : element / layout.columns % layout.rows;
  const std::uint64_t column = (layout.is_transposed ? element / layout.rows : element) % layout.columns;
  const std::uint64_t at = (matrix * layout.rows + row) * layout.columns + column;
  const bool is_high = (at % 2 == 1) == (layout.packing == Packing::e2m1_low_first);
  const float code = layout.packing == Packing::none
                         ? pattern_value(LENS_F8_E4M3, stored.codes[at])
                         : minifloat(stored.codes[at / 2] >> (is_high ? 4 : 0) & 15, 2, 1, 1);
  const std::uint64_t across = divide_up(layout.columns, layout.block.columns);
  const std::uint64_t r = matrix * divide_up(layout.rows, layout.block.rows) + row / layout.block.rows;
  const std::uint64_t c = column / layout.block.columns;
  const std::uint64_t swizzled =
      (r / 128 * divide_up(across, 4) + c / 4) * 512 + r % 32 * 16 + r % 128 / 32 * 4 + c % 4;
  const float scale = pattern_value(LENS_F8_E4M3, stored.scales[layout.is_swizzled ? swizzled : r * across + c]);
  const float global =
      layout.global == GlobalScale::none ? 1 : stored.globals[layout.has_global_per_matrix ? matrix : 0];
  return code * (layout.global == GlobalScale::divides ? scale / global : scale * global);
}

void check_ranges(ScaledFloats layout, std::uint64_t matrices, std::mt19937& random) {
  layout.code_dtype = layout.scale_dtype = LENS_F8_E4M3;
  layout.global_dtype = LENS_F32;
  Stored stored = random_parts(layout, matrices, random);
  const std::uint64_t total = matrices * layout.rows * layout.columns;
  const std::vector<float> whole = stored.decode(layout, 0, total);
  std::uint64_t wrong = 0;
  for (std::uint64_t i = 0; i < total; ++i) wrong += whole[i] != defined_value(layout, stored, i) ? 1 : 0;
  CHECK(wrong == 0);
  for (const std::uint64_t longest : Shape{3, 100, total, total}) {
    const std::uint64_t first = random() % total;
    const std::vector<float> range = stored.decode(layout, first, 1 + random() % std::min(longest, total - first));
    CHECK(std::equal(range.begin(), range.end(), &whole[first]));
  }
}

TEST_CASE("any range of any layout decodes to its definition") {
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  for (int round = 0; round < 150; ++round) {
    CAPTURE(round);
    ScaledFloats layout;
    layout.packing = static_cast<Packing>(random() % 3);
    layout.global = static_cast<GlobalScale>(random() % 3);
    layout.has_global_per_matrix = random() % 2 == 0;
    layout.is_swizzled = round % 3 == 1;
    layout.is_transposed = round % 3 == 2;
    layout.rows = 1 + random() % (layout.is_swizzled ? 300 : 70);
    layout.columns = (1 + random() % 90) * (layout.packing == Packing::none ? 1 : 2);
    layout.block = {layout.is_swizzled ? 1 : 1 + random() % 9, 1 + random() % 40};
    if (round % 2 == 0) {  // whole blocks, as in real weights, have a kernel of their own
      layout.block.columns = std::uint64_t{16} << random() % 2;
      layout.columns = layout.block.columns * (1 + random() % 6);
    }
    check_ranges(layout, layout.is_swizzled ? 1 : 1 + random() % 3, random);
  }
}

TEST_CASE("rows and matrices may be larger than what is read at once") {
  std::mt19937 random(2);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  for (const bool is_transposed : {false, true}) {
    ScaledFloats layout{.rows = 2, .columns = 140'000, .block = {1, 32}, .packing = Packing::e2m1_low_first};
    layout.is_transposed = is_transposed;
    check_ranges(layout, 1, random);
    std::swap(layout.rows, layout.columns);
    check_ranges(layout, 1, random);
  }
}

}  // namespace
}  // namespace lens::quantization
