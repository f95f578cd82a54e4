#include "lib/saves/progress.hpp"

#include <charconv>
#include <cmath>
#include <span>

#include <lens/vocabulary/metadata.hpp>

#include "lib/dotted/dotted.hpp"

namespace lens {
namespace {

// The best first.
constexpr std::string_view loss_keys[] = {metadata_key::loss, "train_loss", "training_loss", "avg_loss",
                                          "epoch_loss",       "val_loss",   "valid_loss",    "eval_loss",
                                          "validation_loss",  "test_loss"};
constexpr std::string_view step_keys[] = {
    metadata_key::global_step, "global_steps", metadata_key::step, "steps", "iteration", "iter", "iter_num",
    metadata_key::epoch};

// Safetensors metadata and values that are not finite come as JSON strings.
std::optional<double> number_in(std::string_view json) {
  if (json.size() >= 2 && json.front() == '"') json = json.substr(1, json.size() - 2);
  double number = 0;
  const auto [end, error] = std::from_chars(json.data(), json.data() + json.size(), number);
  return error == std::errc() && end == json.data() + json.size() ? std::optional(number) : std::nullopt;
}

std::optional<double> first_of(const Facts& metadata, std::span<const std::string_view> keys) {
  for (const std::string_view wanted : keys) {
    for (const auto& [key, json] : metadata) {
      if (leaf_of(key) != wanted) continue;
      if (const std::optional<double> number = number_in(json)) return number;
    }
  }
  return std::nullopt;
}

}  // namespace

bool is_loss_key(std::string_view key) { return std::ranges::count(loss_keys, leaf_of(key)) > 0; }

std::optional<double> logged_loss(const Facts& metadata) {
  const std::optional<double> loss = first_of(metadata, loss_keys);
  // The Hugging Face Trainer logs 0 for a stretch in which every loss was NaN.
  if (loss == 0.0) return std::nullopt;
  return loss && !std::isfinite(*loss) ? INFINITY : loss;
}

std::optional<double> logged_step(const Facts& metadata) {
  const std::optional<double> step = first_of(metadata, step_keys);
  return step && std::isfinite(*step) && *step >= 0 ? step : std::nullopt;
}

}  // namespace lens
