// How `watch` tells people and programs of each save.
#pragma once

#include <fstream>

#include "chain.hpp"

namespace lens::drift {

class Alerts {
 public:
  // Throws now what would otherwise show only at the first bad save.
  explicit Alerts(const Session& session);

  // Its event, its line, and for one that fails the program.
  void tell(const std::string& name, const Checked& checked, bool is_sealed);

 private:
  void run_program(const std::string& name) const;

  const Session& session_;
  std::string events_path_;
  std::ofstream events_;
  std::string program_;
};

}  // namespace lens::drift
