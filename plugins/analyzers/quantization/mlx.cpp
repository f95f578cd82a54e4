#include "mlx.hpp"

#include <fmt/core.h>

#include <lens/text.hpp>

#include "fit.hpp"
#include "lib/dotted/dotted.hpp"

namespace lens::quantization {
namespace {

std::optional<Fault> mlx_misfit(const Weight& weight, const mlx::Settings& settings) {
  const Member& codes = *weight.values;
  const Member& scales = *weight[Part::scale];
  const Member* biases = weight[Part::zero_points];
  const auto at_odds = [&](const Member& one, const Member& other) {
    return Fault{cause::odd_part, fmt::format("the parts of {} do not fit each other: {}, and {}", weight.name(),
                                              description_of(one), description_of(other))};
  };
  if (!mlx::have_same_rows(codes, scales)) return at_odds(codes, scales);
  if (biases != nullptr && !std::ranges::equal(biases->shape(), scales.shape())) return at_odds(scales, *biases);
  if (mlx::fits(settings, codes, scales)) return std::nullopt;
  std::vector<std::string> others;
  for (const mlx::Settings& other : mlx::settings_that_fit(codes, scales)) others.push_back(mlx::description(other));
  return Fault{cause::bits, fmt::format("quantization has {} for {}, but {} and {}{}", mlx::description(settings),
                                        weight.name(), description_of(codes), description_of(scales),
                                        others.empty() ? "" : ", as with " + joined(others, ", or "))};
}

// The loader quantizes a module if its entry says so, or if it has none and its scales are stored.
std::optional<Fault> mlx_entry_fault(const Weight& weight, const Json* entry) {
  if (entry == nullptr) return std::nullopt;
  if (entry->is_true() && weight.is_plain()) {
    return Fault{cause::bits, fmt::format("quantization lists {} as quantized, but it is plain {}", weight.module,
                                          weight.values->dtype_name())};
  }
  if (entry->is_true() || !is_mlx(&weight)) return std::nullopt;
  return Fault{
      cause::not_skipped,
      fmt::format("quantization has false for {}, so the loader expects it plain, but it is quantized", weight.module)};
}

}  // namespace

bool is_mlx(const Weight* weight) {
  const Member* scales = (*weight)[Part::scale];
  return weight->values != nullptr && weight->values->dtype() == LENS_U32 && weight->values->rank() >= 2 &&
         leaf_of(weight->values->name()) == "weight" && scales != nullptr && leaf_of(scales->name()) == "scales";
}

Judgement judge_mlx(const Model& model, const Document& source, const mlx::Config& config, Checkpoint& checkpoint,
                    Faults& faults) {
  Judgement judgement{source.file, {}};
  std::size_t fitting = 0;
  std::size_t unknown_settings = 0;
  for (const Weight* weight : model.weights) {
    if (weight->has_lost_part || weight->values == nullptr) continue;
    const std::string_view module = weight->module.substr(std::min(source.prefix.size(), weight->module.size()));
    if (auto fault = mlx_entry_fault(*weight, config.entry(module))) faults.add(*weight, std::move(*fault));
    if (weight->values->dtype() != LENS_U32 || weight->is_fused) continue;
    Demands& demands = judgement.demands[weight] = {.method = "MLX quantization"};
    demands.needed.add(Part::scale, bool(config));
    if (!is_mlx(weight)) continue;
    if (!config) {
      faults.add(*weight,
                 {cause::undeclared,
                  fmt::format("the config has no key quantization, so MLX expects plain weights, but {} is quantized",
                              weight->name())});
      continue;
    }
    const mlx::Settings settings = config.settings(module);
    if (!mlx::is_known(settings)) {
      ++unknown_settings;
    } else if (auto fault = mlx_misfit(*weight, settings)) {
      faults.add(*weight, std::move(*fault));
    } else {
      demands.needed.add(Part::zero_points, settings.mode == "affine");
      ++fitting;
    }
  }
  if (fitting > 0) checkpoint.add_coverage(source, true, "the MLX settings against " + counted(fitting, "weight"));
  if (unknown_settings > 0)
    checkpoint.add_coverage(
        source, false,
        fmt::format("quantization: the settings of {} are unknown", counted(unknown_settings, "weight")));
  return judgement;
}

}  // namespace lens::quantization
