#include <lens/testing.hpp>

using lens::testing::tensor;

int main() {
  lens::testing::Harness harness("weak-heads");
  harness.facts = {{"config.num_attention_heads", "3"}};
  const auto results = harness.run({
      tensor("even", {3, 2}, {3, 4, 4, -3, 0, 5}),
      tensor("withered", {3, 2}, {3, 4, 0, 0.25F, 0, 10}),
      tensor("broken", {3, 2}, {3, 4, 4, -3, 0, NAN}),
  });
  LENS_EXPECT(results.metric("even", "weak_heads") == 0);
  LENS_EXPECT(results.metric("withered", "weak_heads") == 1);
  LENS_EXPECT(results.metric("withered", "weakest_head") == 0.05);
  LENS_EXPECT(!results.metric("broken", "weak_heads"));
}
