#pragma once

#include <lens/sdk/command.hpp>

namespace lens::drift {

struct WatchTally {
  std::array<std::uint64_t, 3> verdicts{};  // by LENS_VERDICT_...
  std::uint64_t deleted = 0;                // before they could be checked
  std::string last_passed;                  // before any that did not
  std::string first_failed;
};

// `lens watch`
class Watch {
 public:
  static CommandSpec spec();

  void run(const Session& session);
  [[nodiscard]] std::string verdict() const;
  static void write_text(Screen& /*screen*/) {}
  void write_json(Json& json) const;
  void write_table(Json& rows) const;

 private:
  std::string run_;
  WatchTally tally_;
};

}  // namespace lens::drift
