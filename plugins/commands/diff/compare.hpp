#pragma once

#include <lens/sdk/session.hpp>

#include "entry.hpp"
#include "settings.hpp"

namespace lens::diff {

// Opens, aligns, reads, explains and judges.
Outcome compare(const Session& session, const Settings& settings);

}  // namespace lens::diff
