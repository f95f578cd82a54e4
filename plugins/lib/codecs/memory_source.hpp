#pragma once

#include <algorithm>
#include <string>
#include <utility>

#include <lens/sdk/source.hpp>

namespace codecs {

// Bytes to be parsed and then dropped; `Source::from_memory` keeps its copy until the checkpoint is closed.
// The source can only be read, and must not be given to the host.
class MemorySource {
 public:
  explicit MemorySource(std::string bytes) : bytes_(std::move(bytes)) {
    table_.struct_size = sizeof(lens_source);
    table_.host_data = &bytes_;
    table_.name = lens::to_c("memory");
    table_.size_bytes = bytes_.size();
    table_.read = [](const lens_source* self, uint64_t offset, void* out, size_t length, size_t* count,
                     const lens_sink* /*error*/) -> lens_status {
      const auto& held = *static_cast<const std::string*>(self->host_data);
      *count = held.copy(static_cast<char*>(out), length, std::min<std::uint64_t>(offset, held.size()));
      return LENS_OK;
    };
  }
  MemorySource(const MemorySource&) = delete;
  MemorySource& operator=(const MemorySource&) = delete;

  [[nodiscard]] lens::Source source() const { return lens::Source(&table_); }

 private:
  std::string bytes_;
  lens_source table_{};
};

}  // namespace codecs
