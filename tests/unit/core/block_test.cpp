#include "scan/block.hpp"

#include <lens/sdk/analyzer.hpp>

#include "support.hpp"

namespace lens::core {
namespace {

TEST_CASE("a shared number is worked out once for each block and name") {
  Block host;
  lens_tensor_info tensor{};
  tensor.dtype = LENS_U8;
  const std::byte data{};
  std::uint64_t calls = 0;
  const auto count_call = [&] { return ++calls; };

  const lens::Block first(host.point_at(&tensor, {0, 1}, &data));
  const std::string same_name = "a";
  CHECK(first.shared("a", count_call) == 1);
  CHECK(first.shared("b", count_call) == 2);
  CHECK(first.shared(same_name.c_str(), count_call) == 1);

  lens_block next = *host.point_at(&tensor, {1, 1}, &data);
  CHECK(lens::Block(&next).shared("a", count_call) == 3);

  // The test harness keeps nothing.
  next.shared = nullptr;
  CHECK(lens::Block(&next).shared("a", count_call) == 4);
}

}  // namespace
}  // namespace lens::core
