#pragma once

#include <lens/sdk/render.hpp>

#include "entry.hpp"

namespace lens::quant {

std::string verdict_of(const Outcome& outcome);
void write_text(const Outcome& outcome, bool lists_all, Screen& screen);
void write_json(const Outcome& outcome, Json& json);
void write_table(const Outcome& outcome, Json& rows);

}  // namespace lens::quant
