// Bytes at an offset, from wherever they lie.
#pragma once

#include <memory>
#include <mutex>

#include "plugins/registry.hpp"
#include "support/basics.hpp"

namespace lens::core {

class FileSource;
class MemberSource;

struct FileRange {
  FileSource* file = nullptr;  // null for data in memory
  std::uint64_t offset = 0;
  std::uint64_t length = 0;
  bool is_verbatim = true;           // false if these bytes are a compressed form of what was asked for
  std::uint64_t decoded_offset = 0;  // then, where that lies in what they decode to
};

// The same in the file that a source is named after, which may be a member of an archive.
struct NamedRange {
  std::uint64_t offset = unknown;  // for data in memory
  std::uint64_t length = unknown;
  bool is_verbatim = false;
  const MemberSource* member = nullptr;
};

// Safe on any thread. A source owns those that are derived from it.
class Source {
 public:
  // `name` must outlive the source.
  Source(std::string_view name, std::uint64_t size, std::uint32_t flags);
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;
  virtual ~Source() = default;

  static Source& from(const lens_source* abi);
  [[nodiscard]] const lens_source* abi() const { return &abi_; }
  [[nodiscard]] std::string_view name() const { return view(abi_.name); }
  [[nodiscard]] std::uint64_t size() const { return abi_.size_bytes; }
  [[nodiscard]] std::uint32_t flags() const { return abi_.flags; }
  [[nodiscard]] bool is_remote() const { return (flags() & LENS_SOURCE_REMOTE) != 0; }
  [[nodiscard]] bool is_sequential() const { return (flags() & LENS_SOURCE_SEQUENTIAL) != 0; }

  // Returns less than `length` only at the end.
  std::size_t read_some(std::uint64_t offset, std::byte* out, std::size_t length);
  void read(std::uint64_t offset, std::byte* out, std::size_t length);

  // The bytes of the underlying file that a range needs.
  [[nodiscard]] virtual FileRange in_file(std::uint64_t offset, std::uint64_t length) = 0;
  [[nodiscard]] virtual NamedRange in_named_file(std::uint64_t offset, std::uint64_t length);

  // The decompressed stream that this is, or is a slice of.
  [[nodiscard]] virtual Source* stream() { return nullptr; }
  // A decoder stays at its place while anyone holds its source. `rest` frees it unless it is held.
  virtual void hold() {}
  virtual void release() {}
  virtual void rest() {}

  Source& slice(std::uint64_t offset, std::uint64_t length);
  Source& decode(const lens_codec& codec, std::uint64_t decoded_bytes);
  Source& from_memory(std::string_view bytes);

 protected:
  // The two ranges for a source that decodes `compressed`.
  static FileRange decoded(Source& compressed, std::uint64_t offset);
  static NamedRange decoded_in_named_file(Source& compressed);

  // The range is not empty, and is within `size()` if that is known.
  virtual std::size_t read_within(std::uint64_t offset, std::byte* out, std::size_t length) = 0;

 private:
  Source& keep(std::unique_ptr<Source> derived);

  lens_source abi_;
  std::mutex derived_mutex_;
  std::vector<std::unique_ptr<Source>> derived_;
};

}  // namespace lens::core
