#include "decoder.hpp"

#include <fmt/core.h>

#include "code_band.hpp"
#include "factor_band.hpp"
#include "lib/quantization/decoding.hpp"
#include "lib/quantization/parts.hpp"

namespace lens::integer {
namespace {

// Which group each column is in: by runs of `columns`, unless `shuffled` lists them.
struct Grouping {
  std::size_t columns;
  std::vector<std::int32_t> shuffled = {};
};

// Whether the groups come in order, `length` columns each.
bool has_even_runs(std::span<const std::int32_t> group_of, std::size_t length) {
  for (std::int32_t group = 0; !group_of.empty(); ++group) {
    const auto run = group_of.first(std::min(length, group_of.size()));
    if (std::any_of(run.begin(), run.end(), [group](std::int32_t other) { return other != group; })) return false;
    group_of = group_of.subspan(run.size());
  }
  return true;
}

Grouping read_grouping(const Layout& layout, const Parts& parts, const std::string& name) {
  if (!layout.group_index_part) return {layout.group_columns};
  std::vector<std::int32_t> group_of(layout.columns);
  parts.read(*layout.group_index_part, 0, std::span(group_of));
  const auto stray = std::find_if(group_of.begin(), group_of.end(), [&](std::int32_t group) {
    return group < 0 || static_cast<std::uint64_t>(group) >= layout.groups;
  });
  if (stray != group_of.end()) {
    throw damaged(fmt::format("the g_idx of '{}' puts column {} in group {}, but its groups are 0 to {}", name,
                              stray - group_of.begin(), *stray, layout.groups - 1));
  }
  const auto second = std::find_if(group_of.begin(), group_of.end(), [](std::int32_t group) { return group != 0; });
  const auto length = static_cast<std::size_t>(second - group_of.begin());
  if (length > 0 && has_even_runs(group_of, length)) return {length};
  return {0, std::move(group_of)};
}

class Decoder {
 public:
  Decoder(const Layout& layout, const WeightSpec& weight, std::shared_ptr<BandCache> cache)
      : layout_(layout), name_(weight.name), codes_tensor_(weight.parts.front().tensor), cache_(std::move(cache)) {}

  void operator()(const Parts& parts, std::uint64_t first_element, std::span<float> out) const {
    if (out.empty()) return;
    const std::uint64_t first_row = first_element / layout_.columns;
    const Rows rows{first_row, quantization::divide_up(first_element + out.size(), layout_.columns) - first_row};
    const Grouping grouping = read_grouping(layout_, parts, name_);
    std::shared_ptr<CodeBand> codes;
    const FactorBand factors(layout_, parts, rows);
    std::vector<std::uint8_t> unpacked(layout_.columns);
    std::vector<float> whole_row;
    quantization::for_each_segment(first_element, out, layout_.columns, [&](const quantization::Segment& segment) {
      if (!codes || segment.row == codes->rows().end()) {
        codes = is_transposed(layout_.packing) ? cache_->band_of(codes_tensor_, layout_, segment.row)
                                               : std::make_shared<CodeBand>(layout_, rows);
        codes->load(parts);
      }
      const bool is_whole = segment.out.size() == layout_.columns;
      if (!is_whole) whole_row.resize(layout_.columns);
      decode_row(codes->row(segment.row, unpacked), factors, grouping, segment.row, is_whole ? segment.out : whole_row);
      if (!is_whole) std::copy_n(&whole_row[segment.column], segment.out.size(), segment.out.begin());
    });
  }

 private:
  void decode_row(Codes codes, const FactorBand& factors, const Grouping& grouping, std::uint64_t row,
                  std::span<float> out) const {
    if (grouping.shuffled.empty()) {
      dequantize(codes, factors.factors(row), grouping.columns, out);
    } else {
      dequantize_shuffled(codes, factors.factors(row), grouping.shuffled.data(), out);
    }
    if (layout_.offsets) {
      quantization::for_each_segment(0, out, layout_.group_columns, [&](const quantization::Segment& group) {
        const float offset = factors.offsets(row)[group.row];
        for (float& value : group.out) value += offset;
      });
    }
    if (layout_.rotation != 0) rotate(out, layout_.rotation);
  }

  Layout layout_;
  std::string name_;
  std::uint64_t codes_tensor_;
  std::shared_ptr<BandCache> cache_;
};

}  // namespace

WeightSpec::Decode decoder(const Layout& layout, const WeightSpec& weight, std::shared_ptr<BandCache> cache) {
  return Decoder(layout, weight, cache ? std::move(cache) : std::make_shared<BandCache>());
}

}  // namespace lens::integer
