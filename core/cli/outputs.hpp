// From a report to the terminal and to the files that the flags name.
#pragma once

#include "cli/destinations.hpp"
#include "model/report.hpp"

namespace lens::core {

// The flags that name a file to write.
std::vector<std::string> writer_flags();

// Writes every output that was asked for, and prints the failures. One that cannot be made may change the verdict.
void publish(Report& report, const Arguments& arguments, const Destinations& destinations);

// For a run that ended without a report: replaces the earlier reports that its command line names by ones that say why.
// The words need not make a valid command.
void withdraw_reports(const std::vector<std::string>& words, const Error& failure);

}  // namespace lens::core
