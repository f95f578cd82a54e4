#pragma once

#include <string>
#include <string_view>

namespace lens::alignment {

// Runs of digits compare as numbers, so `layers.2` comes before `layers.10`.
bool natural_less(std::string_view a, std::string_view b);

// Without the segments that DDP, FSDP, torch.compile and activation checkpointing insert anywhere.
std::string without_wrappers(std::string_view name);

// Without the leading keys that a training script stores its state dict under.
std::string_view without_containers(std::string_view name);

}  // namespace lens::alignment
