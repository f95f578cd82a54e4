// Any range of any layout must decode to what was packed, on every vector target.
#include <doctest/doctest.h>
#include <hwy/targets.h>

#include <cstring>
#include <random>

#include "lib/integer_codes/decoder.hpp"
#include "lib/integer_codes/four_bit.hpp"
#include "lib/integer_codes/kernels.hpp"

namespace {

using namespace lens::integer;

// Parts in memory, which refuse a read past their end as the host does.
class MemoryParts {
 public:
  template <class Element>
  std::size_t add(const std::vector<Element>& elements) {
    const auto* bytes = reinterpret_cast<const char*>(elements.data());
    parts_.push_back({sizeof(Element), {bytes, elements.size() * sizeof(Element)}});
    return parts_.size() - 1;
  }

  std::vector<float> decode(const lens::WeightSpec::Decode& decoder, std::size_t first, std::size_t count) {
    const lens_parts abi{sizeof abi, this, read};
    std::vector<float> out(count);
    decoder(lens::Parts(&abi), first, out);
    return out;
  }

 private:
  static lens_status read(const lens_parts* self, size_t index, uint64_t first, size_t count, void* out,
                          const lens_sink*) {
    const auto& [size, bytes] = static_cast<MemoryParts*>(self->host_data)->parts_.at(index);
    if ((first + count) * size > bytes.size()) return LENS_DAMAGED;
    std::memcpy(out, &bytes[first * size], count * size);
    return LENS_OK;
  }

  std::vector<std::pair<std::size_t, std::string>> parts_;
};

void check_ranges(MemoryParts& parts, const lens::WeightSpec::Decode& decoder, const std::vector<float>& expected) {
  REQUIRE(parts.decode(decoder, 0, expected.size()) == expected);
  std::mt19937 random(1);
  for (int trial = 0; trial < 10; ++trial) {
    const std::size_t first = random() % expected.size();
    const std::size_t count = 1 + random() % (expected.size() - first);
    REQUIRE(parts.decode(decoder, first, count) == std::vector(&expected[first], &expected[first] + count));
  }
}

// Sets field `at` of a stream whose words lie `stride` apart, bit by bit.
void put(std::uint32_t* words, std::size_t stride, std::size_t at, unsigned bits, unsigned value) {
  for (std::size_t bit = at * bits; bit < (at + 1) * bits; ++bit, value >>= 1) {
    words[bit / 32 * stride] |= (value & 1) << bit % 32;
  }
}

std::size_t awq_position(std::size_t row) { return row / 8 * 8 + std::array{0, 4, 1, 5, 2, 6, 3, 7}[row % 8]; }

void check_layout(Layout layout, bool is_shuffled) {
  std::mt19937 random(layout.bits);
  const std::size_t rows = layout.rows;
  const std::size_t groups = layout.groups = (layout.columns + layout.group_columns - 1) / layout.group_columns;
  const std::size_t row_words = words_for(layout.columns, layout.bits);
  const std::size_t column_words = words_for(rows, layout.bits);
  std::vector<std::int32_t> g_idx(layout.columns);
  for (std::size_t k = 0; k < g_idx.size(); ++k) g_idx[k] = static_cast<std::int32_t>(k / layout.group_columns);
  if (is_shuffled) std::shuffle(g_idx.begin(), g_idx.end(), random);

  std::vector<std::uint32_t> codes(rows * row_words);
  std::vector<std::uint32_t> zeros(groups * column_words);
  std::vector<float> scales(rows * groups);
  std::vector<float> expected;
  for (std::size_t n = 0; n < rows; ++n) {
    std::vector<Factor> factors;
    for (std::size_t g = 0; g < groups; ++g) {
      const unsigned zero = random() % (1U << layout.bits);
      factors.push_back({static_cast<float>(random() % 999 + 1) / 7, static_cast<float>(zero)});
      scales[layout.are_scales_transposed ? g * rows + n : n * groups + g] = factors.back().scale;
      if (layout.packing == Packing::rows) put(&zeros[g], groups, n, layout.bits, zero);
      if (layout.packing == Packing::gptq) put(&zeros[g * column_words], 1, n, layout.bits, zero);
      if (layout.packing == Packing::awq) put(&zeros[g * column_words], 1, awq_position(n), 4, zero);
    }
    for (std::size_t k = 0; k < layout.columns; ++k) {
      const unsigned code = random() % (1U << layout.bits);
      if (layout.packing == Packing::rows) put(&codes[n * row_words], 1, k, layout.bits, code);
      if (layout.packing == Packing::gptq) put(&codes[n], rows, k, layout.bits, code);
      if (layout.packing == Packing::awq) put(&codes[k * column_words], 1, awq_position(n), 4, code);
      expected.push_back((static_cast<float>(code) - factors[g_idx[k]].zero_point) * factors[g_idx[k]].scale);
    }
  }
  MemoryParts parts;
  parts.add(codes);
  layout.element_bytes = 4;
  layout.scales = {parts.add(scales), LENS_F32};
  layout.zero_points_part = parts.add(zeros);
  if (is_shuffled) layout.group_index_part = parts.add(g_idx);
  for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    check_ranges(parts, decoder(layout, {"w", "", {}, {{0}}}), expected);
  }
  hwy::SetSupportedTargetsForTest(0);
}

}  // namespace

TEST_CASE("rows of every width, with a short last group") {
  for (unsigned bits = 1; bits <= 8; ++bits) {
    CAPTURE(bits);
    check_layout({.rows = 37, .columns = 171, .bits = bits, .group_columns = 50, .zero_points = ZeroPoints::columns},
                 bits % 2 == 1);
  }
}

TEST_CASE("transposed codes, over several stripes and several bands") {
  for (const auto& [rows, columns] : {std::pair{40U, 600U}, {8232U, 32U}}) {
    Layout layout{.rows = rows, .columns = columns, .bits = 4, .group_columns = 24, .are_scales_transposed = true};
    CAPTURE(layout.rows);
    layout.packing = Packing::awq;
    layout.zero_points = ZeroPoints::awq;
    check_layout(layout, false);
    layout.packing = Packing::gptq;
    layout.zero_points = ZeroPoints::gptq_v2;
    layout.rows -= 3;
    check_layout(layout, true);
  }
}

TEST_CASE("the rotation is the Kronecker power of the Hadamard matrix") {
  constexpr std::size_t size = 64;
  for (std::size_t one = 0; one < size; ++one) {
    std::vector<float> values(2 * size);
    std::vector<float> expected(2 * size);
    values[size + one] = 8;
    for (std::size_t k = 0; k < size; ++k) {
      expected[size + k] = 1;
      for (std::size_t digit = 1; digit < size; digit *= 4)
        expected[size + k] *= k / digit % 4 + one / digit % 4 == 3 ? -1 : 1;
    }
    rotate(values, size);
    REQUIRE(values == expected);
  }
}

TEST_CASE("bitsandbytes codes are high first, in blocks that may start within a byte") {
  std::mt19937 random(2);
  std::vector<std::uint16_t> stored(100);
  std::vector<float> table(16);
  std::vector<float> absmax(20);
  std::vector<float> expected(399);
  for (auto& element : stored) element = static_cast<std::uint16_t>(random());
  for (auto* floats : {&table, &absmax}) {
    for (float& value : *floats) value = static_cast<float>(random() % 999) / 7;
  }
  for (std::size_t i = 0; i < expected.size(); ++i) {
    expected[i] = table[stored[i / 4] >> std::array{4, 0, 12, 8}[i % 4] & 15] * absmax[i / 21];
  }
  MemoryParts parts;
  parts.add(stored);
  check_ranges(parts, lens::integer::FourBit{2, 21, {parts.add(absmax), LENS_F32}, {parts.add(table), LENS_F32}},
               expected);
}
