#pragma once

#include <lens/sdk/finding.hpp>
#include <lens/sdk/render.hpp>

#include "outcome.hpp"

namespace lens::logits {

std::string verdict_of(const Outcome& outcome);
void print(const Outcome& outcome, bool verbose, Screen& screen);
void write_report(const Outcome& outcome, Json& json);
void write_rows(const Outcome& outcome, Json& rows);

// Of an outcome with a summary. configs/commands/logits.yaml gives their severities and advice.
std::vector<Finding> findings_of(const Outcome& outcome);

}  // namespace lens::logits
