// GPTQ and AWQ use the same names, and store everything transposed.
#include <fmt/core.h>

#include <utility>

#include "lib/integer_codes/code_band.hpp"
#include "lib/integer_codes/kernels.hpp"
#include "lib/quantization/parts.hpp"
#include "recognisers.hpp"

namespace lens::integer {
namespace {

using namespace quantization;

struct Settings {
  std::string method;
  std::string format;
  std::vector<std::uint64_t> group_sizes;
  unsigned bits = 4;
  bool is_reordered = false;

  Settings(Declarations& declarations, const Tensor& beside) {
    const Json& embedded = declarations.config(beside);
    const Json& config = embedded ? embedded : declarations.quantize_config(beside);
    method = lowered(config["quant_method"].text());
    // Only GPTQ writes a file of its own, and its early versions name no method there.
    if (method.empty() && !embedded && config["bits"]) method = "gptq";
    for (const char* key : {"version", "format", "checkpoint_format"}) {
      if (!config[key].text().empty() && (method == "awq" || std::string_view(key) != "version")) {
        format = lowered(config[key].text());
      }
    }
    if (config["is_marlin_format"].flag().value_or(false)) format = "marlin";
    bits = static_cast<unsigned>(std::clamp<std::int64_t>(config["bits"].integer().value_or(4), 1, 8));
    is_reordered = config["desc_act"].flag().value_or(false);
    add_group_size(config);
    for (const char* overrides : {"dynamic", "extra_config"}) {
      for (const Json& layers : config[overrides].members()) add_group_size(layers);
    }
  }

  void add_group_size(const Json& config) {
    if (const std::int64_t size = config["group_size"].integer().value_or(0); size > 0) group_sizes.push_back(size);
  }
};

// Symmetric zero points are all in the middle of the range, which v1 stores less one.
std::optional<ZeroPoints> version_shown_by(std::string_view qzeros, unsigned bits) {
  std::vector<std::uint8_t> fields(qzeros.size() * 8 / bits);
  unpack(reinterpret_cast<const std::uint8_t*>(qzeros.data()), bits, fields);
  const auto are_all = [&](unsigned value) {
    return !fields.empty() && std::all_of(fields.begin(), fields.end(), [=](unsigned one) { return one == value; });
  };
  const unsigned middle = 1U << (bits - 1);
  if (are_all(middle - 1)) return ZeroPoints::gptq_v1;
  return are_all(middle) ? std::optional(ZeroPoints::gptq_v2) : std::nullopt;
}

// One version holds for a whole checkpoint, so the smallest `qzeros` speaks for all.
std::optional<ZeroPoints> read_version(const Survey& checkpoint, std::span<const Tensor> codes) {
  std::optional<Tensor> smallest;
  unsigned bits = 0;
  for (const Tensor& qweight : codes) {
    const std::optional<Tensor> qzeros = checkpoint.find(std::string(prefix_of(qweight.name())) + "qzeros");
    if (!qzeros || qzeros->dtype() != LENS_I32 || qzeros->element_count() == 0) continue;
    if (smallest && smallest->element_count() <= qzeros->element_count()) continue;
    for (const unsigned width : {2, 3, 4, 8}) {
      if (words_for(qweight.row_length(), width) == qzeros->row_length()) smallest = qzeros, bits = width;
    }
  }
  return smallest ? version_shown_by(checkpoint.read_tensors({smallest->index()}).front(), bits) : std::nullopt;
}

using VersionHint = std::function<std::optional<ZeroPoints>()>;

class QweightLayer {
 public:
  QweightLayer(Candidate& candidate, const Settings& settings, const VersionHint& hint)
      : candidate_(candidate),
        weight_(candidate.weight()),
        settings_(settings),
        hint_(hint),
        qweight_(candidate.codes()),
        scales_(candidate.take("scales", tag::block_scale)),
        qzeros_(candidate.take("qzeros", record_tags)),
        g_idx_(candidate.take("g_idx", record_tags)) {}

  Layout layout() {
    refuse_other_formats();
    layout_.scales = floats_of(scales_, "scales");
    const Matrix words = matrix_of(qweight_);
    const Matrix scales = matrix_of(*scales_);
    if (words.columns == 2 * scales.columns && !qzeros_)
      throw Refusal("it has the marlin layout, which is not decoded");
    if (qweight_.dtype() != LENS_I32 || qweight_.rank() != 2 || scales_->rank() != 2) throw unknown_layout();
    layout_.rows = scales.columns;
    layout_.groups = scales.rows;
    if (!qzeros_) throw Refusal("it has no qzeros");
    layout_.zero_points_part = qzeros_->part.index;
    if (words.columns == scales.columns) {
      describe_gptq(words);
    } else if (words.columns * 8 == scales.columns && words.rows % 8 == 0) {
      describe_awq(words);
    } else {
      throw words.rows == scales.rows ? Refusal("it has AWQ's gemv layout, which is not decoded") : unknown_layout();
    }
    require(*qzeros_, LENS_I32, {layout_.groups, words_for(layout_.rows, layout_.bits)});
    describe_groups();
    if (layout_.packing == Packing::gptq) layout_.zero_points = gptq_version();
    return layout_;
  }

 private:
  [[nodiscard]] Refusal unknown_layout() const {
    return Refusal(fmt::format("{} and {}, which is neither GPTQ nor AWQ's gemm in words of 32 bits",
                               description(qweight_), description(*scales_)));
  }

  void refuse_other_formats() const {
    if (!settings_.method.empty() && !has_word("gptq awq auto-round intel/auto-round", settings_.method)) {
      throw Refusal(fmt::format("the quantization method '{}' is not decoded", settings_.method));
    }
    if (!settings_.format.empty() && !has_word("gptq gptq_v2 gemm", settings_.format)) {
      throw Refusal(fmt::format("it has the {} layout, which is not decoded", settings_.format));
    }
  }

  void describe_gptq(Matrix words) {
    if (settings_.method == "awq") throw Refusal("the config says AWQ, but its shapes are those of GPTQ");
    layout_.packing = Packing::gptq;
    layout_.bits = gptq_bits();
    layout_.columns = words.rows * word_bits / layout_.bits;
    // The last word may be padded.
    if (g_idx_ && words_for(g_idx_->element_count(), layout_.bits) == words.rows) {
      layout_.columns = g_idx_->element_count();
    }
    weight_.scheme = scheme_name(layout_.bits);
    weight_.shape = {layout_.rows, layout_.columns};
    if (!g_idx_ && settings_.is_reordered && layout_.groups > 1) {
      throw Refusal("the config says that its columns are reordered (desc_act), but it has no g_idx");
    }
  }

  // The config's width may be overridden layer by layer, so the shapes decide.
  [[nodiscard]] unsigned gptq_bits() const {
    for (const unsigned bits : {settings_.bits, 4U, 8U, 2U, 3U, 5U, 6U, 7U}) {
      if (words_for(layout_.rows, bits) != qzeros_->row_length()) continue;
      if (bits == 8 || (bits >= 2 && bits <= 4)) return bits;
      throw Refusal(fmt::format("GPTQ keeps {} bits in planes (gptq_p), which are not decoded", bits));
    }
    throw Refusal(fmt::format("{}, which fits no width of code for {} rows", description(*qzeros_), layout_.rows));
  }

  ZeroPoints gptq_version() {
    if (settings_.format == "gptq_v2") return ZeroPoints::gptq_v2;
    if (settings_.format == "gptq" || settings_.method == "gptq") return ZeroPoints::gptq_v1;
    if (const std::optional<ZeroPoints> version = hint_()) return *version;
    throw Refusal(
        "GPTQ v1 and v2 differ by one in their zero points, and neither a config nor symmetric qzeros tell which this "
        "is: put the model's config.json beside it");
  }

  void describe_awq(Matrix words) {
    if (settings_.method == "gptq") throw Refusal("the config says GPTQ, but its shapes are those of AWQ");
    layout_.packing = Packing::awq;
    layout_.zero_points = ZeroPoints::awq;
    layout_.bits = 4;
    layout_.columns = words.rows;
    weight_.scheme = scheme_name(4);
    weight_.shape = {layout_.rows, layout_.columns};
    candidate_.declare(tag::rescaled, awq_note);
  }

  void describe_groups() {
    if (layout_.groups > layout_.columns) throw unknown_layout();
    if (g_idx_) {
      require(*g_idx_, LENS_I32, {layout_.columns});
      layout_.group_index_part = g_idx_->part.index;
    } else {
      layout_.group_columns = group_length(layout_.columns, layout_.groups, settings_.group_sizes);
    }
  }

  Candidate& candidate_;
  WeightSpec& weight_;
  const Settings& settings_;
  const VersionHint& hint_;
  Tensor qweight_;
  std::optional<Taken> scales_;
  std::optional<Taken> qzeros_;
  std::optional<Taken> g_idx_;
  Layout layout_{.element_bytes = 4, .are_scales_transposed = true};
};

}  // namespace

void recognise_qweights(Survey& checkpoint, Declarations& declarations, std::span<const Tensor> codes) {
  // It is read once, and only if asked for.
  const VersionHint hint = [&, is_read = false, version = std::optional<ZeroPoints>()]() mutable {
    if (!std::exchange(is_read, true)) version = read_version(checkpoint, codes);
    return version;
  };
  const auto cache = std::make_shared<BandCache>();
  for (const Tensor& qweight : codes) {
    const Settings settings(declarations, qweight);
    Candidate candidate(checkpoint, qweight, scheme_name(settings.bits));
    QweightLayer layer(candidate, settings, hint);
    candidate.add_layout([&] { return layer.layout(); }, cache);
  }
}

void recognise_marlin(Survey& checkpoint, std::span<const Tensor> codes) {
  for (const Tensor& tiles : codes) {
    if (tiles.rank() != 2 || !sibling(checkpoint, prefix_of(tiles.name()), "s")) continue;
    Candidate candidate(checkpoint, tiles, scheme_name(4));
    candidate.take_scales("s");
    candidate.take("workspace", record_tags);
    candidate.weight().shape = {tiles.shape()[1] / 2, tiles.shape()[0] * 16};
    candidate.add_layout([]() -> Layout { throw Refusal("it has the marlin layout, which is not decoded"); });
  }
}

}  // namespace lens::integer
