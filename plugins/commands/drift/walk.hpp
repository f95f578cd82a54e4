// Opens, checks and compares the saves of a run.
#pragma once

#include "run.hpp"
#include "saves.hpp"

namespace lens::drift {

// Two saves are open at a time, and a third while it is in doubt which one the run went on from.
Run measure(const Session& session, const Saves& saves);

}  // namespace lens::drift
