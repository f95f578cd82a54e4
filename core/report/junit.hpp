#pragma once

#include "model/report.hpp"

namespace lens::core {

// A suite for each checkpoint and a case for each rule, so that a CI system can follow a rule from run to run.
void write_junit(const Report& report, Output& out);

}  // namespace lens::core
