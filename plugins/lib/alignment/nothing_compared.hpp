#pragma once

#include <lens/sdk/session.hpp>

namespace lens::alignment {

// A command that compared nothing must not pass. Concludes both checkpoints, and makes the exit code 2 unless an error
// or a failure of theirs says why already.
inline void prevent_pass(const Session& session, const Input& base, const Input& other, const std::string& reason) {
  base.conclude();
  other.conclude();
  const auto is_clean = [](const Input& input) { return input.error_count() == 0 && input.is_fully_checked(); };
  if (is_clean(base) && is_clean(other)) session.add_failure(unsupported(reason));
}

}  // namespace lens::alignment
