#pragma once

#include <cstddef>
#include <cstdlib>
#include <memory>

#include "support/memory.hpp"

namespace lens::core {

// Reusable, uninitialised memory. It is page-aligned because the kernel copies into such memory several times as fast.
class Buffer {
 public:
  // Earlier content is lost if the buffer has to grow.
  std::byte* reserve(std::size_t bytes) {
    if (bytes > capacity_ || !data_) {
      data_.reset();
      capacity_ = (bytes / page_bytes + 1) * page_bytes;
      data_.reset(static_cast<std::byte*>(std::aligned_alloc(page_bytes, capacity_)));
      if (!data_) throw out_of_memory();
    }
    return data_.get();
  }

  [[nodiscard]] std::byte* data() const { return data_.get(); }

 private:
  static constexpr std::size_t page_bytes = 4096;

  struct Free {
    void operator()(std::byte* data) const { std::free(data); }
  };

  std::unique_ptr<std::byte, Free> data_;
  std::size_t capacity_ = 0;
};

}  // namespace lens::core
