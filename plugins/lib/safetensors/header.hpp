// The header of a safetensors file, or of a safetensors blob inside another file.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include <lens/sdk/format.hpp>

namespace safetensors {

inline constexpr std::uint64_t length_field_bytes = 8;
inline constexpr std::uint64_t max_header_bytes = 100'000'000;  // the format's own limit
// As many as the host takes. A header can name more, and they need not all be parsed to refuse it.
inline constexpr std::size_t max_tensors = 2'000'000;

struct Entry {
  std::string name;
  std::string dtype = {};
  lens::Shape shape = {};
  std::uint64_t begin = 0;  // counted from `Header::data_offset`
  std::uint64_t end = 0;
  bool is_lost = false;  // where its bytes lie is not known, and a finding lists it
};

struct Header {
  std::uint64_t data_offset = 0;  // in the source
  std::vector<Entry> entries;     // in the order of their data
  std::map<std::string, std::string> metadata;
  // Why the reference reader would refuse it. Two causes are left to the host: data past the end of the source,
  // and a dtype that is not known here.
  std::vector<lens::Finding> findings;
};

// The length of the JSON, from at least `length_field_bytes` bytes.
std::uint64_t declared_length(std::string_view start);

// Reads the blob that runs from `offset` to the end of `source`. Damage is returned, not thrown.
Header read_header(const lens::Source& source, std::uint64_t offset = 0);

// Everything but the pieces: name, shape, dtype, encoding, and whether it is stored, lost or undecodable.
lens::TensorSpec tensor_of(const Entry& entry);

// Where the bytes of an entry that is not lost lie.
lens::Storage storage_of(const lens::Source& source, const Header& header, const Entry& entry);

// Trainers copy their whole command line into `__metadata__`. This errs on the side of hiding.
bool may_hold_secret(std::string_view text);

}  // namespace safetensors
