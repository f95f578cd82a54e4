#include "cpu_int4.hpp"

#include <numeric>

#include "lib/quantization/decoding.hpp"
#include "lib/quantization/parts.hpp"

namespace lens::torchao {
namespace {

// Without vector instructions, with AVX2, and with AVX-512.
constexpr std::array<RowOrder, 3> row_orders{{{32, false}, {32, true}, {64, true}}};
constexpr std::uint64_t band_rows = 64;

}  // namespace

// Some rows that are whole blocks in every order.
class CpuInt4::Band {
 public:
  Band(const CpuInt4& layout, const Parts& parts, std::uint64_t index)
      : layout_(layout),
        rows_(std::min(band_rows, layout.matrix_.rows - index * band_rows)),
        groups_(layout.matrix_.columns / layout.group_size_),
        bytes_(rows_ * layout.matrix_.columns / 2),
        factors_(groups_ * rows_ * 2) {
    parts.read(0, index * band_rows * layout.matrix_.columns / 2, std::span(bytes_));
    for (std::uint64_t group = 0; group < groups_; ++group) {
      quantization::read_floats(parts, layout.factors_.index, layout.factors_.dtype,
                                (group * layout.matrix_.rows + index * band_rows) * 2,
                                std::span(factors_).subspan(group * rows_ * 2, rows_ * 2));
    }
  }

  void decode(const RowOrder& order, const quantization::Segment& segment) const {
    const std::uint64_t row = segment.row % band_rows;
    const std::uint64_t place = row % order.block_rows;
    const std::uint64_t top = row - place;
    const std::uint64_t pitch = std::min(order.block_rows, rows_ - top) / 2;
    const bool has_halves = order.has_halves && 2 * pitch == order.block_rows;
    const std::uint64_t shift = 4 * (has_halves ? place / pitch : place % 2);
    std::uint64_t at =
        top * layout_.matrix_.columns / 2 + segment.column * pitch + (has_halves ? place % pitch : place / 2);
    quantization::for_each_segment(segment.column, segment.out, layout_.group_size_,
                                   [&](const quantization::Segment& group) {
                                     const float scale = factors_[(group.row * rows_ + row) * 2];
                                     const float middle = factors_[(group.row * rows_ + row) * 2 + 1];
                                     for (float& value : group.out) {
                                       value = static_cast<float>((bytes_[at] >> shift & 15) - 8) * scale + middle;
                                       at += pitch;
                                     }
                                   });
  }

  // The sum over all groups of their squared mean, in steps of their scale. No single group counts for much.
  [[nodiscard]] double imbalance(const RowOrder& order) const {
    constexpr double most = 16;
    std::vector<float> values(layout_.group_size_);
    double sum = 0;
    for (std::uint64_t i = 0; i < groups_ * rows_; ++i) {
      decode(order, {i % rows_, i / rows_ * values.size(), values});
      const double mean = std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
      const double steps = factors_[2 * i] != 0 ? mean / factors_[2 * i] : 0;
      if (std::isfinite(steps)) sum += std::min(steps * steps, most);
    }
    return sum;
  }

 private:
  const CpuInt4& layout_;
  std::uint64_t rows_;
  std::uint64_t groups_;
  std::vector<std::uint8_t> bytes_;
  std::vector<float> factors_;
};

// A group of weights has a mean near zero. Its codes, under the factors of another row, have not: the imbalance is
// then about five times as large.
const RowOrder& CpuInt4::find_order(const Parts& parts) const {
  constexpr std::uint64_t sampled_bands = 4;
  constexpr double margin = 1.5;
  // With so few rows, some of the orders are the same.
  if (matrix_.rows < 32) return row_orders[0];
  std::vector<std::pair<double, const RowOrder*>> scores;
  for (const RowOrder& order : std::span(row_orders).first(matrix_.rows == 32 ? 2 : 3)) scores.emplace_back(0, &order);
  const std::uint64_t bands = quantization::divide_up(matrix_.rows, band_rows);
  for (std::uint64_t index = 0; index < bands; index += quantization::divide_up(bands, sampled_bands)) {
    const Band band(*this, parts, index);
    for (auto& [score, order] : scores) score += band.imbalance(*order);
  }
  std::ranges::sort(scores);
  if (scores[0].first * margin < scores[1].first) return *scores[0].second;
  throw unsupported(
      "torchao's INT4 for the CPU has its rows in an order that depends on the machine, and its values do not show "
      "which");
}

void CpuInt4::operator()(const Parts& parts, std::uint64_t first_element, std::span<float> out) const {
  if (order_->load() == nullptr) order_->store(&find_order(parts));
  const RowOrder& order = *order_->load();
  std::optional<Band> band;
  quantization::for_each_segment(first_element, out, matrix_.columns, [&](const quantization::Segment& segment) {
    if (!band || segment.row % band_rows == 0) band.emplace(*this, parts, segment.row / band_rows);
    band->decode(order, segment);
  });
}

}  // namespace lens::torchao
