#pragma once

#include <lens/sdk/file_type.hpp>

#include "cli/arguments.hpp"

namespace lens::core {

// The files that output flags name. A mistake on the command line must not cost a checkpoint, a config or hours of
// scanning.
class Destinations {
 public:
  // Throws if one cannot be written, is given twice, or could be a file of a checkpoint. So an output replaces only an
  // empty file, or one of its own kind that lens wrote.
  Destinations(const Arguments& arguments, const std::vector<std::string>& flags, FileTypes types);

  // Throws a Refusal if one of them is this file.
  void protect(const std::string& input) const;

  [[nodiscard]] bool takes_standard_output() const;

 private:
  std::map<std::string, std::string> path_by_flag_;
};

}  // namespace lens::core
