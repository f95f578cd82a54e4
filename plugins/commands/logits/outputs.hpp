#pragma once

#include <lens/sdk/render.hpp>

#include "outcome.hpp"

namespace lens::logits {

std::string verdict_of(const Outcome& outcome);
void print(const Outcome& outcome, bool verbose, Screen& screen);
void write_report(const Outcome& outcome, Json& json);
void write_rows(const Outcome& outcome, Json& rows);

}  // namespace lens::logits
