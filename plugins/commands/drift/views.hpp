// A measured run, for people and for programs.
#pragma once

#include <lens/sdk/render.hpp>

#include "run.hpp"

namespace lens::drift {

std::string verdict_of(const Run& run);
void write_text(const Run& run, bool is_verbose, Screen& screen);
void write_json(const Run& run, Json& json);
void write_table(const Run& run, Json& rows);

}  // namespace lens::drift
