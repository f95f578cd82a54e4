#include "commands/drift/losses.hpp"

#include <doctest/doctest.h>

namespace lens::drift {
namespace {

TEST_CASE("a loss has doubled only if it also rose by 0.5") {
  CHECK(Losses{.before = 1, .after = 2}.has_doubled(false));
  CHECK(!Losses{.before = 1, .after = 1.9}.has_doubled(false));
  CHECK(!Losses{.before = 0.1, .after = 0.5}.has_doubled(false));
  CHECK(!Losses{.after = 9}.has_doubled(true));
}

TEST_CASE("a loss explodes from its recent level, even if it had begun to climb") {
  CHECK(Losses{.before = 3, .usual = 1, .after = 5}.has_exploded(false));
  CHECK(!Losses{.before = 3, .usual = 3, .after = 5}.has_exploded(false));
  CHECK(!Losses{.before = 9, .usual = 1, .after = 8}.has_exploded(false));
  CHECK(!Losses{.before = 0.1, .usual = 0.1, .after = 2}.has_exploded(false));
}

TEST_CASE("where a save repeats the loss, a later one speaks for a fast step only") {
  const Losses repeated{.before = 1, .usual = 1, .after = 1, .later = 8};
  CHECK((repeated.has_doubled(true) && repeated.has_exploded(true)));
  CHECK((!repeated.has_doubled(false) && !repeated.has_exploded(false)));
}

TEST_CASE("a loss has recovered if it is nearly back, or fell and stayed down") {
  CHECK(Losses{.before = 1, .after = 3, .later = 1.05}.has_recovered());
  CHECK(!Losses{.before = 1, .after = 3, .later = 1.2}.has_recovered());
  CHECK(!Losses{.before = 1, .after = worst_loss, .later = 2}.has_recovered());
  CHECK(!Losses{.before = 1, .after = 3}.has_recovered());
  CHECK(Losses{.before = 1, .after = 0.5}.has_recovered());
  CHECK(!Losses{.before = 1, .after = 0.5, .later = 2}.has_recovered());
  CHECK(!Losses{}.has_recovered());
}

}  // namespace
}  // namespace lens::drift
