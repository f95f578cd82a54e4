#pragma once

#include "scan/slabs.hpp"
#include "support/buffer.hpp"

namespace lens::core {

// The host's side of `lens_block`. It converts the values only if an analyzer asks, and then only once.
class Block {
 public:
  Block();
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;

  const lens_block* point_at(const lens_tensor_info* tensor, Range elements, const std::byte* data);

 private:
  template <class Float>
  struct Converted {
    Buffer buffer;
    const Float* values = nullptr;

    const Float* get(const lens_block& block);
  };

  std::uint64_t shared(std::string_view name, std::uint64_t (*compute)(void*), void* context);

  lens_block abi_{};
  std::vector<std::pair<std::string_view, std::uint64_t>> shared_;  // never grows, since the callback cannot fail
  Converted<float> floats_;
  Converted<double> doubles_;
};

}  // namespace lens::core
