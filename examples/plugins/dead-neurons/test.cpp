#include <lens/testing.hpp>

using lens::testing::Harness;
using lens::testing::tensor;

int main() {
  const std::vector<lens::testing::Input> tensors{
      tensor("linear", {4, 2}, {0.5F, -0.5F, 1e-20F, 0, 0, 1e-3F, 0, 0}),
      tensor("conv", {2, 2, 2}, {0, 0, 0, 0, 1, 2, 3, 4}),
      tensor("bias", {2}, {0, 0}),
      tensor("empty", {3, 0}, {}),
  };

  // This also fails if the results depend on where the tensors are cut.
  const auto results = Harness("dead-neurons").run(tensors);
  LENS_EXPECT(results.metric("linear", "dead_neurons") == 2);
  LENS_EXPECT(results.metric("conv", "dead_neurons") == 1);
  LENS_EXPECT(!results.metric("bias", "dead_neurons"));
  LENS_EXPECT(!results.metric("empty", "dead_neurons"));

  LENS_EXPECT(Harness("dead-neurons", {{"below", "0.01"}}).run(tensors).metric("linear", "dead_neurons") == 3);
}
