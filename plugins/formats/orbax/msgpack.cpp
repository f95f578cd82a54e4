#include "formats/orbax/documents.hpp"

#include "formats/orbax/faults.hpp"

namespace orbax {
namespace {

// The structure of the largest trees is smaller.
constexpr std::uint64_t max_structure_bytes = 16 << 20;
constexpr std::uint64_t array_extension = 1;

// Passes over the values, and only counts how many are still owed.
class Skipper {
 public:
  explicit Skipper(const lens::Source& file) : file_(file), bytes_(file.read(0, file.size())) {}

  bool run() {
    const std::uint64_t root = take(1);
    if (root >> 4 != 0x8 && root != 0xDE && root != 0xDF)
      throw malformed(file_.name(), "the file is no msgpack map", 0);
    for (std::uint64_t owed = members_of(root); owed > 0; --owed) owed += members_of(take(1));
    if (offset_ < bytes_.size()) throw malformed(file_.name(), "bytes follow the msgpack map", offset_);
    return has_arrays_;
  }

 private:
  // Moves past the value's own bytes.
  std::uint64_t members_of(std::uint64_t type) {
    if (type < 0x80 || type >= 0xE0 || type == 0xC0 || type == 0xC2 || type == 0xC3) return 0;
    if (type == 0xC1) throw malformed(file_.name(), "a byte is no msgpack type", offset_ - 1);
    if (type < 0x90) return 2 * (type & 0xF);
    if (type < 0xA0) return type & 0xF;
    if (type < 0xC0) return skip(type & 0x1F);
    if (type < 0xC7) return skip(take(1U << (type - 0xC4)));
    if (type < 0xCA) return skip_extension(take(1U << (type - 0xC7)));
    if (type < 0xD4) return skip(1U << (type & 3));
    if (type < 0xD9) return skip_extension(1U << (type - 0xD4));
    if (type < 0xDC) return skip(take(1U << (type - 0xD9)));
    return (type < 0xDE ? 1 : 2) * take(2U << (type & 1));
  }

  std::uint64_t skip_extension(std::uint64_t length) {
    const std::uint64_t extension = take(1);
    // Orbax's tuples are extensions too, and may have arrays inside.
    has_arrays_ = has_arrays_ || extension == array_extension ||
                  std::string_view(bytes_).substr(offset_, length).find("\x01\x93") != std::string_view::npos;
    return skip(length);
  }

  std::uint64_t skip(std::uint64_t length) {
    if (length > bytes_.size() - offset_) throw truncated(file_, offset_ + length);
    offset_ += length;
    return 0;
  }

  std::uint64_t take(std::uint64_t length) {
    skip(length);
    std::uint64_t number = 0;
    for (std::uint64_t at = offset_ - length; at < offset_; ++at)
      number = number << 8 | static_cast<unsigned char>(bytes_[at]);
    return number;
  }

  const lens::Source& file_;
  std::string bytes_;
  std::uint64_t offset_ = 0;
  bool has_arrays_ = false;
};

}  // namespace

bool holds_arrays(const lens::Source& file) { return file.size() > max_structure_bytes || Skipper(file).run(); }

}  // namespace orbax
