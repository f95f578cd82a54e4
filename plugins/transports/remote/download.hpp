#pragma once

#include <cstdint>
#include <string_view>

namespace lens::remote {

// The copy of a file whose server ignores ranges. It has no name, so it is gone however the process ends.
class Download {
 public:
  Download();
  Download(const Download&) = delete;
  Download& operator=(const Download&) = delete;
  ~Download();

  [[nodiscard]] std::uint64_t size() const { return size_; }
  void append(std::string_view bytes);
  void read(std::uint64_t offset, char* out, std::size_t length) const;

 private:
  int descriptor_;
  std::uint64_t size_ = 0;
};

}  // namespace lens::remote
