// What the names of checkpoints say: which entries of a folder are the steps of a run, and how far apart they are.
#pragma once

#include <lens/sdk/transport.hpp>
#include <string>
#include <vector>

namespace lens::drift {

struct RunFolder {
  std::vector<std::string> steps;     // addresses, in the order of training
  std::vector<std::string> left_out;  // names, safe to print
};

RunFolder find_steps(const std::vector<Entry>& entries);

// Without a URL's credentials and query.
std::string printable(std::string_view address);

// The names without the folders and the file name that all of them share.
std::vector<std::string> short_labels(const std::vector<std::string>& names);

// The step numbers in the names, if each has one and they rise. Otherwise 0, 1, 2, ...
std::vector<double> step_numbers(const std::vector<std::string>& names);

}  // namespace lens::drift
