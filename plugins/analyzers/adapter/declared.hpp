// An adapter against its own config.
#pragma once

#include "lib/adapters/experts.hpp"
#include "lib/adapters/settings.hpp"
#include "report.hpp"

namespace lens::adapter {

inline constexpr const char* use_the_runs_config = "Use the adapter_config.json that was saved with these weights.";
inline constexpr const char* save_again =
    "Save the adapter again with save_pretrained, from the unwrapped model and with all ranks' parameters gathered.";

inline constexpr Cause wrong_rank{rule_id::config_mismatch, "rank", "PEFT stops with a size mismatch.",
                                  use_the_runs_config};
inline constexpr Cause not_targeted{rule_id::config_mismatch, "targets",
                                    "PEFT drops such pairs, and what it targets instead stays untrained.",
                                    use_the_runs_config};

void check_declared(const Contents& contents, const Settings& settings, const Member& any, Report& report);
// For a file that has no config.
void check_halves(const Contents& contents, Report& report);

}  // namespace lens::adapter
