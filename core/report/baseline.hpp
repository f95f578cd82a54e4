#pragma once

#include "model/report.hpp"

namespace lens::core {

// The keys of a finding's object by which a baseline knows it, besides its rule, severity, tensors and file.
void write_identity(JsonWriter& json, const Finding& finding);

void write_baseline(const Report& report, Output& out);

}  // namespace lens::core
