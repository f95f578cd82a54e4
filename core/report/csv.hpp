#pragma once

#include "model/report.hpp"
#include "support/output.hpp"

namespace lens::core {

// One field of RFC 4180 that a spreadsheet shows as text and never runs as a formula.
std::string csv_text(std::string_view text);

// The tensor table. An undefined metric is an empty field.
void write_csv(const Report& report, Output& out);

}  // namespace lens::core
