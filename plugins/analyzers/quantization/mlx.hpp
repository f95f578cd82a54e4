// Holds MLX's weights against the key `quantization` of their config.
#pragma once

#include "declared.hpp"
#include "lib/quantization/mlx.hpp"

namespace lens::quantization {

bool is_mlx(const Weight* weight);

// If `config` declares nothing, every weight of MLX's contradicts it.
Judgement judge_mlx(const Model& model, const Document& source, const mlx::Config& config, Checkpoint& checkpoint,
                    Faults& faults);

}  // namespace lens::quantization
