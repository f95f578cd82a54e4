#include "formats/orbax/documents.hpp"

#include "formats/orbax/faults.hpp"
#include "lib/msgpack/reader.hpp"

namespace orbax {
namespace {

// The structure of the largest trees is smaller.
constexpr std::uint64_t max_structure_bytes = 16 << 20;

// Passes over the values, and only counts how many are still owed.
bool finds_arrays(msgpack::Reader& reader, const lens::Source& file) {
  const msgpack::Value root = reader.next();
  if (root.type != msgpack::Type::map) throw malformed(file.name(), "the file is no msgpack map", 0);
  bool has_arrays = false;
  for (std::uint64_t owed = root.member_count(); owed > 0; --owed) {
    const msgpack::Value value = reader.next();
    owed += value.member_count();
    const std::string_view payload = reader.take(value.has_payload() ? value.number : 0);
    // Orbax's tuples are extensions too, and may have arrays inside.
    has_arrays |= value.type == msgpack::Type::extension &&
                  (value.extension == msgpack::array_extension || payload.find("\x01\x93") != std::string_view::npos);
  }
  if (reader.position() < file.size()) throw malformed(file.name(), "bytes follow the msgpack map", reader.position());
  return has_arrays;
}

}  // namespace

bool holds_arrays(const lens::Source& file) {
  msgpack::Reader reader(file);
  try {
    return file.size() > max_structure_bytes || finds_arrays(reader, file);
  } catch (const msgpack::EndsEarly& cut) {
    throw truncated(file, cut.needed_bytes);
  } catch (const lens::Error& error) {
    if (error.status() != LENS_DAMAGED) throw;
    throw malformed(file.name(), error.what(), reader.position() - 1);
  }
}

}  // namespace orbax
