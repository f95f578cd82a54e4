// Decides when a save is ready to be judged. docs/watch.md has the rules.
#pragma once

#include "watch.hpp"

namespace lens::drift {

// Until a save fails, the run is idle, or a signal comes. It throws the cancellation if that leaves a save unchecked.
WatchTally watch(const Session& session, const std::string& run);

}  // namespace lens::drift
