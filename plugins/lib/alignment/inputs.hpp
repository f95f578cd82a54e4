// The two checkpoints that a command compares.
#pragma once

#include <lens/sdk/session.hpp>

#include "lib/pair_stats/pair_stats.hpp"

namespace lens::alignment {

struct Inputs {
  Session session;
  Input base;
  Input other;

  // Throws `usage` unless there are two operands.
  static Inputs open(const Session& session, const std::string& usage) {
    const std::vector<std::string> operands = session.operands();
    if (operands.size() != 2) throw unsupported(usage);
    return {session, session.open(operands[0]), session.open(operands[1])};
  }

  // Element by element. `flags` are LENS_COMPARE_...
  [[nodiscard]] Comparison compare(const std::vector<Pair>& pairs, std::uint32_t flags = 0) const {
    return session.compare(base, other, pair_stats::analyzer_id, pairs, flags);
  }

  // A command that compared nothing must not pass. Concludes both checkpoints, and makes the exit code 2 unless an
  // error or a failure of theirs says why already.
  void prevent_pass(const std::string& reason) const {
    base.conclude();
    other.conclude();
    const auto is_clean = [](const Input& input) { return input.error_count() == 0 && input.is_fully_checked(); };
    if (is_clean(base) && is_clean(other)) session.add_failure(unsupported(reason));
  }
};

}  // namespace lens::alignment
