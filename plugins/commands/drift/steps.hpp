// The steps from a run's saves to its part of the report.
#pragma once

#include <lens/sdk/render.hpp>

#include "lib/saves/saves.hpp"
#include "run.hpp"

namespace lens::drift {

// Two saves are open at a time, and a third while it is in doubt which one the run went on from.
Run measure(const Session& session, const Saves& saves);

std::string percent(std::optional<double> share);

// A measured run, for people and for programs.
std::string verdict_of(const Run& run);
void write_text(const Run& run, bool is_verbose, Screen& screen);
void write_json(const Run& run, Json& json);
void write_table(const Run& run, Json& rows);

}  // namespace lens::drift
