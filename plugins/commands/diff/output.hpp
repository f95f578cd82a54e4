// The views of an outcome.
#pragma once

#include <lens/sdk/render.hpp>

#include "entry.hpp"

namespace lens::diff {

std::string verdict_of(const Outcome& outcome);
void write_text(const Outcome& outcome, bool is_verbose, Screen& screen);
void write_heat_map(const Outcome& outcome, Screen& screen);
void write_json(const Outcome& outcome, Json& json);
void write_table(const Outcome& outcome, Json& rows);

}  // namespace lens::diff
