#pragma once

#include "support/basics.hpp"

namespace lens::core {

// Bytes that arrive in order and are needed out of order. The first `memory_bytes` stay in memory, and the rest go to
// a temporary file without a name. Reads may run side by side, but not beside `append`.
class Spool {
 public:
  explicit Spool(std::size_t memory_bytes) : memory_bytes_(memory_bytes) {}
  Spool(const Spool&) = delete;
  Spool& operator=(const Spool&) = delete;
  ~Spool();

  void append(const std::byte* data, std::size_t length);
  void read(std::uint64_t offset, std::byte* out, std::size_t length) const;

 private:
  std::size_t memory_bytes_;
  std::vector<std::byte> memory_;
  int descriptor_ = -1;
};

}  // namespace lens::core
