#pragma once

#include "model/report.hpp"
#include "support/output.hpp"

namespace lens::core {

void write_html(const Report& report, Output& out);

}  // namespace lens::core
