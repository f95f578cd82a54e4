// Will training resume from this save?
#pragma once

#include "queue.hpp"

namespace lens::resume {

struct Verdict {
  enum class Kind { resumes, rejected, unchecked };

  std::string target;  // safe to print
  Kind kind = Kind::rejected;
  std::string trainer = {};
  std::optional<double> step = {};
  std::string reason = {};              // why it is rejected
  std::vector<std::string> rules = {};  // of the findings that are the reason
};

// Reads the weights only if the headers leave no reason to pass over it.
Verdict check(const Session& session, const Candidate& candidate, const trainers::Table& table);

// How many steps the save's optimizer has taken. That takes a full reading, if it has one.
std::optional<double> counted_updates(const Session& session, const std::string& address);

}  // namespace lens::resume
