#pragma once

#include <optional>
#include <string>
#include <vector>

namespace lens::remote {

// The standard output of a program that prints credentials, or nothing if it is not installed. It is looked for on
// PATH and runs without a shell or standard input, for at most two minutes and 1 MiB of output.
// A failure is LENS_DENIED, and quotes neither arguments nor output: both may hold secrets.
std::optional<std::string> run_program(const std::vector<std::string>& argv);

}  // namespace lens::remote
