#pragma once

#include <span>

#include "io/members.hpp"
#include "model/finding.hpp"

namespace lens::core {

// Reads each member that has a checksum, and gives a finding for those that differ from it or cannot be decoded.
std::vector<Finding> verify_members(std::span<const lens_archive_member> declared, const Members& members,
                                    unsigned threads);

}  // namespace lens::core
