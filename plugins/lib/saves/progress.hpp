// What a save has recorded about how far training had come.
#pragma once

#include <lens/sdk/tensor.hpp>
#include <optional>
#include <string_view>

namespace lens {

// "loss", "train_loss", "extra_state.val_loss". Not a best loss so far, or a loss scale.
bool is_loss_key(std::string_view key);

// Infinite if the loss was not finite.
std::optional<double> logged_loss(const Facts& metadata);

// Or the epoch, if no step is recorded.
std::optional<double> logged_step(const Facts& metadata);

}  // namespace lens
