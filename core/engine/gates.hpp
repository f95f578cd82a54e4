// A gate that judged nothing must not pass for one that found nothing.
#pragma once

#include "catalog/classify.hpp"
#include "model/report.hpp"
#include "rules/judge.hpp"

namespace lens::core {

// Makes the report incomplete for each rule of the user's that judged nothing, and for each --include that selected
// nothing. Other globs that matched nothing hide no fault, and get a note.
void check_gates(Report& report, const Judge& judge, const Selection& selection);

// The same for an input that gets a verdict of its own. It may be the first of a run, and so compared with none.
void check_own_gates(Checkpoint& checkpoint, bool headers_only, const Judge& judge, const Selection& selection);

// Whoever names a detector takes a pass for its verdict. These notes say where it is not. The report may not exist yet.
std::vector<std::string> idle_detectors(const Config& config, const Judge& judge, const Report* report);

}  // namespace lens::core
