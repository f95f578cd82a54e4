#include "fit.hpp"

#include <fmt/core.h>

#include "lib/quantization/parts.hpp"

namespace lens::quantization {
namespace {

constexpr std::uint64_t bits_in_word = 32;
// Beyond it, the arithmetic below could overflow.
constexpr std::uint64_t max_elements = std::uint64_t{1} << 48;

std::uint64_t blocks_in(std::uint64_t length, std::int64_t size) {
  return size == whole_axis ? 1 : divide_up(length, static_cast<std::uint64_t>(size));
}

// Writers round a last word in different ways.
bool fills(std::uint64_t values, std::uint64_t bits, std::uint64_t words) {
  return words == divide_up(values * bits, bits_in_word) || words == divide_up(values, bits_in_word / bits) ||
         words == values / bits_in_word * bits || words == divide_up(values, bits_in_word) * bits;
}

// The declared width if it fits, or else the likeliest that does, or else 0.
std::uint64_t width_of(std::uint64_t values, std::uint64_t words, std::int64_t declared) {
  for (const std::int64_t bits : std::array<std::int64_t, 9>{declared, 4, 8, 2, 3, 5, 6, 7, 1}) {
    if (bits > 0 && fills(values, bits, words)) return bits;
  }
  return 0;
}

class Fit {
 public:
  Fit(const Weight& weight, const Settings& settings)
      : weight_(weight), settings_(settings), codes_(*weight.values), scale_(*weight[Part::scale]) {}

  [[nodiscard]] std::optional<Fault> qweight() const {
    if (codes_.rank() != 2 || scale_.rank() != 2) return at_odds(scale_);
    const std::uint64_t outputs = scale_.row_length();
    const bool is_gptq = codes_.row_length() == outputs;
    const bool is_awq = codes_.row_length() * 8 == outputs;
    if (settings_.packing == "gptq" ? is_awq : is_gptq) return other_method(is_gptq ? "GPTQ" : "AWQ");
    if (!is_gptq && !is_awq) return at_odds(scale_);
    const Member* zeros = weight_[Part::zero_points];
    const Member* index = weight_[Part::group_index];
    if (zeros == nullptr) return std::nullopt;
    const std::uint64_t bits = width_of(outputs, zeros->row_length(), settings_.bits);
    if (zeros->rank() != 2 || zeros->shape()[0] != scale_.shape()[0] || bits == 0) return at_odds(*zeros, &scale_);
    const std::uint64_t words = codes_.shape()[0];
    if (is_awq && zeros->row_length() != codes_.row_length()) return at_odds(*zeros);
    if (is_gptq && index != nullptr && !fills(index->element_count(), bits, words)) return at_odds(*index);
    if (auto fault = other_width(bits)) return fault;
    const std::uint64_t inputs = is_awq             ? words
                                 : index != nullptr ? index->element_count()
                                                    : words * bits_in_word / bits;
    if (settings_.columns == 0 || blocks_in(inputs, settings_.columns) == scale_.shape()[0]) return std::nullopt;
    return other_block(inputs, {blocks_in(inputs, settings_.columns), outputs});
  }

  [[nodiscard]] std::optional<Fault> packed() const {
    const std::uint64_t words = codes_.row_length();
    // The scheme has read the true shape, unless it has kept that of the codes.
    if (weight_.joined != nullptr && weight_.joined->row_length() != words) {
      const std::uint64_t columns = weight_.joined->row_length();
      if (auto fault = other_width(width_of(columns, words, settings_.bits))) return fault;
      return grid(rows(), columns);
    }
    if (settings_.bits == 0) return std::nullopt;
    // The last word may be padded.
    const auto bits = static_cast<std::uint64_t>(settings_.bits);
    if (!grid(rows(), (words - 1) * (bits_in_word / bits) + 1)) return std::nullopt;
    std::optional<Fault> fault = grid(rows(), words * bits_in_word / bits);
    if (fault && fault->key == cause::block) fault->message.insert(0, settings_.width + " with ");
    return fault;
  }

  [[nodiscard]] std::optional<Fault> mx_blocks() const {
    if (std::ranges::equal(scale_.shape(), codes_.shape().first(codes_.rank() - 1))) return std::nullopt;
    return at_odds(scale_);
  }

  // Whether there is a scale for each declared block of a matrix, or of each matrix of a stack.
  [[nodiscard]] std::optional<Fault> grid(std::uint64_t rows, std::uint64_t columns) const {
    if (settings_.rows == 0 || settings_.columns == 0 || codes_.rank() > 3) return std::nullopt;
    const std::uint64_t down = blocks_in(rows, settings_.rows);
    const std::uint64_t across = blocks_in(columns, settings_.columns);
    const std::uint64_t count = scale_.element_count();
    // Fused matrices may keep a scale each.
    if (settings_.rows == whole_axis && (count <= 3 || codes_.rank() == 3)) return std::nullopt;
    if (codes_.rank() == 3) {
      const std::uint64_t stack = codes_.shape()[0];
      // Some stacks have their inputs first.
      const std::uint64_t turned = blocks_in(rows * (columns / codes_.row_length()), settings_.columns) *
                                   blocks_in(codes_.row_length(), settings_.rows);
      if (count == stack * down * across || count == stack * turned) return std::nullopt;
      return other_block(columns, {stack, down, across});
    }
    if (scale_.rank() != 2 || across == 1 ? count == down * across : fits_rows(down) && scale_.row_length() == across)
      return std::nullopt;
    return other_block(columns, {down, across});
  }

  [[nodiscard]] std::uint64_t rows() const { return codes_.shape()[codes_.rank() - 2]; }

 private:
  // Blocks may start anew with each head or each rank's part, which adds a few.
  [[nodiscard]] bool fits_rows(std::uint64_t down) const {
    const std::uint64_t stored = scale_.shape()[0];
    return stored == down || (settings_.rows > 1 && stored > down && 2 * stored <= 3 * down);
  }

  [[nodiscard]] Fault at_odds(const Member& part, const Member* other = nullptr) const {
    return {cause::odd_part,
            fmt::format("under {}, the parts of {} do not fit each other: {}, and {}", settings_.method, weight_.name(),
                        description_of(other != nullptr ? *other : codes_), description_of(part))};
  }

  [[nodiscard]] Fault other_method(std::string_view stored) const {
    return {cause::method,
            fmt::format("{} is declared, but {} is stored as {}", settings_.method, weight_.name(), stored)};
  }

  [[nodiscard]] std::optional<Fault> other_width(std::uint64_t bits) const {
    if (settings_.bits == 0 || bits == 0 || bits == static_cast<std::uint64_t>(settings_.bits)) return std::nullopt;
    return Fault{cause::bits,
                 fmt::format("{} is declared, but {} has codes of {} bits", settings_.width, weight_.name(), bits)};
  }

  [[nodiscard]] Fault other_block(std::uint64_t inputs, const std::vector<std::uint64_t>& expected) const {
    const bool is_transposed = !settings_.packing.empty();
    const std::uint64_t groups = is_transposed ? scale_.shape()[0] : scale_.rank() > 1 ? scale_.row_length() : 1;
    std::string found;
    if (groups > 0 && inputs % groups == 0) found = fmt::format(": a scale for every {} inputs", inputs / groups);
    return {cause::block, fmt::format("{} is declared, which gives {} scales of {}, but {}{}", settings_.block,
                                      weight_.name(), bracketed(expected), description_of(scale_), found)};
  }

  const Weight& weight_;
  const Settings& settings_;
  const Member& codes_;
  const Member& scale_;
};

}  // namespace

std::string description_of(const Member& tensor) {
  return fmt::format("{} is {} {}", leaf_of(tensor.name()), tensor.dtype_name(), bracketed(tensor.shape()));
}

std::optional<Fault> misfit(const Weight& weight, const Settings& settings) {
  const std::string_view layout = weight.layout();
  if (!has_word(settings.layouts, layout)) {
    return Fault{cause::method, fmt::format("{} is declared, but {} is stored as {}", settings.method, weight.name(),
                                            layout == "qweight" ? "GPTQ or AWQ" : layout)};
  }
  const Member& codes = *weight.values;
  const Member* scale = weight[Part::scale];
  if (scale == nullptr || codes.rank() < 2 || codes.element_count() > max_elements || weight[Part::record] != nullptr)
    return std::nullopt;
  const Fit fit(weight, settings);
  if (layout == "qweight") return settings.packing.empty() ? std::nullopt : fit.qweight();
  if (layout == "packed-int") return fit.packed();
  if (layout == "mxfp4-blocks") return fit.mx_blocks();
  if (layout == "int4") return fit.grid(2 * fit.rows(), codes.row_length());
  // A table that an FP8 model quantizes has one scale, and its 4-bit experts have blocks of their own.
  const bool is_fp8_model = has_word(settings.layouts, "fp8");
  if (is_fp8_model && (layout != "fp8" || codes.bucket() == bucket::embedding)) return std::nullopt;
  const bool has_two_to_a_byte = has_word("nvfp4 mxfp4", layout) && codes.dtype_name() != "F4";
  return layout.starts_with("bitsandbytes") ? std::nullopt
                                            : fit.grid(fit.rows(), codes.row_length() * (has_two_to_a_byte ? 2 : 1));
}

}  // namespace lens::quantization
