#include "header.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <limits>
#include <tuple>

#include "lib/downloads/restart.hpp"
#include "lib/small_floats/small_floats.hpp"
#include "parse.hpp"

namespace safetensors {
namespace {

constexpr const char* replace_advice =
    "The safetensors library refuses this file. Download or copy it again; if that changes nothing, save it again "
    "with that library.";

struct Range {
  std::uint64_t offset;
  std::uint64_t length;
};

// The SDK spells dtypes as this format does, and has two more.
std::optional<lens_dtype> plain_dtype(std::string_view name) {
  return name == "C32" || name == "C128" ? std::nullopt : lens::dtype_named(name);
}

bool is_f6(std::string_view name) { return name == "F6_E2M3" || name == "F6_E3M2"; }

// Nothing for a name that the format did not have when this was written.
std::optional<unsigned> bits_per_value(std::string_view dtype) {
  if (const auto plain = plain_dtype(dtype)) return static_cast<unsigned>(8 * lens::traits(*plain).bytes);
  if (dtype == "F4") return 4;
  if (is_f6(dtype)) return 6;
  return std::nullopt;
}

// Why an entry's offsets do not fit its shape and dtype; empty if they do.
std::string size_fault(const Entry& entry, std::uint64_t data_offset) {
  if (entry.end < entry.begin) return fmt::format("ends at {}, before it begins at {}", entry.end, entry.begin);
  if (entry.end > std::numeric_limits<std::uint64_t>::max() - data_offset) return "ends past any possible file";
  const std::optional<unsigned> width = bits_per_value(entry.dtype);
  std::uint64_t count = 1;
  std::uint64_t bits = 0;
  bool overflows = false;
  for (const std::uint64_t extent : entry.shape) overflows |= __builtin_mul_overflow(count, extent, &count);
  overflows |= __builtin_mul_overflow(count, width.value_or(1), &bits);
  if (overflows) return "has a shape whose size does not fit in 64 bits";
  if (!width) return {};
  if (bits % 8 != 0) return fmt::format("has {} {} values, which do not fill whole bytes", count, entry.dtype);
  if (bits / 8 == entry.end - entry.begin) return {};
  return fmt::format("has {} {} values, which take {} bytes, but its offsets span {}", count, entry.dtype, bits / 8,
                     entry.end - entry.begin);
}

std::string and_others(std::size_t count) {
  return count > 1 ? fmt::format(" {} tensors are affected in all.", count) : "";
}

// Reads one header. A fault also upsets the checks after it, so those are made only while there is none.
class Reader {
 public:
  Reader(const lens::Source& source, std::uint64_t offset) : source_(source), start_(offset) {}

  Header read() && {
    const std::string field = source_.read_some(start_, length_field_bytes);
    if (field.size() < length_field_bytes) {
      report_cut(start_ + field.size(), length_field_bytes - field.size());
    } else if (const std::uint64_t length = declared_length(field); length == 0 || length > max_header_bytes) {
      report(fmt::format("The first 8 bytes give the header a length of {} bytes; the format allows 2 to {}.", length,
                         max_header_bytes),
             {start_, length_field_bytes});
    } else {
      read_json({start_ + length_field_bytes, length});
    }
    return std::move(header_);
  }

 private:
  void read_json(Range range) {
    const std::string json = source_.read_some(range.offset, range.length);
    ParsedHeader parsed = parse_header(json);
    header_.data_offset = range.offset + range.length;
    header_.metadata = std::move(parsed.metadata);
    // Past a limit, the file is refused and its tensors are not read.
    if (parsed.syntax_error && parsed.syntax_error->is_limit) {
      parsed.entries.clear();
      parsed.faulty.clear();
    }
    header_.entries = std::move(parsed.entries);
    std::ranges::stable_sort(header_.entries, {}, [](const Entry& entry) { return std::tie(entry.begin, entry.end); });

    const auto& error = parsed.syntax_error;
    if (json.size() < range.length) {
      if (!error || error->ends_early) return report_cut(range.offset + json.size(), range.length - json.size());
      return report(fmt::format("The first 8 bytes give the header a length of {} bytes, but only {} follow, and "
                                "they are not all JSON.",
                                range.length, json.size()),
                    {start_, length_field_bytes}, lose_all());
    }
    if (error) {
      // JSON that stops early or is followed by something else may have a wrong length, which displaces all data.
      const bool is_displaced = error->ends_early || (parsed.is_closed && !data_ends_with_source());
      const std::uint64_t at = range.offset + error->offset_bytes;
      report(fmt::format("The header is not valid JSON at byte {}: {}.", at, error->cause),
             {at, header_.data_offset - at}, is_displaced ? lose_all() : std::move(parsed.faulty));
    } else if (!parsed.fault.empty()) {
      const std::string others = and_others(parsed.faulty.size());
      report(fmt::format("The header is not valid: {}.{}", parsed.fault, others), range, std::move(parsed.faulty));
    }
    check_sizes(range);
    check_overlaps();
    if (header_.findings.empty()) check_gaps();
  }

  void check_sizes(Range json) {
    std::string first;
    std::vector<std::string> names;
    for (Entry& entry : header_.entries) {
      if (entry.is_lost) continue;
      const std::string fault = size_fault(entry, header_.data_offset);
      if (fault.empty()) continue;
      if (names.empty()) first = fmt::format("In the header, '{}' {}.", entry.name, fault);
      names.push_back(entry.name);
      entry.is_lost = true;
      entry.shape.clear();
    }
    if (!names.empty()) report(first + and_others(names.size()), json, names);
  }

  // Nothing tells which of two overlapping tensors is in the right place, so neither is read.
  void check_overlaps() {
    std::string first;
    Range shared{};
    std::vector<std::string> names;
    Entry* furthest = nullptr;
    for (Entry& entry : header_.entries) {
      if (entry.is_lost) continue;
      if (furthest != nullptr && entry.begin < furthest->end) {
        if (names.empty()) {
          shared = {header_.data_offset + entry.begin, std::min(entry.end, furthest->end) - entry.begin};
          first = fmt::format("'{}' begins at byte {}, inside '{}'.", entry.name, shared.offset, furthest->name);
        }
        for (Entry* party : {furthest, &entry}) {
          if (!std::exchange(party->is_lost, true)) names.push_back(party->name);
        }
      }
      if (furthest == nullptr || entry.end > furthest->end) furthest = &entry;
    }
    if (!names.empty()) report("Tensors overlap: " + first + and_others(names.size()), shared, names);
  }

  void check_gaps() {
    std::uint64_t end = header_.data_offset;
    for (const Entry& entry : header_.entries) {
      if (const std::uint64_t begin = header_.data_offset + entry.begin; begin > end) {
        return report(fmt::format("The {} bytes before '{}' belong to no tensor.", begin - end, entry.name),
                      {end, begin - end}, {entry.name});
      }
      end = header_.data_offset + entry.end;
    }
    if (std::optional<lens::Finding> restart =
            start_ == 0 ? lens::downloads::find_restart(source_, end) : std::nullopt) {
      for (Entry& entry : header_.entries) {
        entry.is_lost = header_.data_offset + entry.end > restart->offset_bytes;
        if (entry.is_lost) restart->tensors.push_back(entry.name);
      }
      header_.findings.push_back(std::move(*restart));
    } else if (source_.size() != lens::unknown && source_.size() > end) {
      report(fmt::format("The file goes on for {} bytes after its last tensor.", source_.size() - end),
             {end, source_.size() - end});
    }
  }

  [[nodiscard]] bool data_ends_with_source() const {
    return !header_.entries.empty() && header_.entries.back().end == source_.size() - header_.data_offset;
  }

  std::vector<std::string> lose_all() {
    std::vector<std::string> names;
    for (Entry& entry : header_.entries) {
      if (!size_fault(entry, 0).empty()) entry.shape.clear();
      entry.is_lost = true;
      names.push_back(entry.name);
    }
    return names;
  }

  void report_cut(std::uint64_t end, std::uint64_t missing_bytes) {
    header_.findings.push_back(
        {.rule = lens::rule_id::truncated,
         .message = fmt::format("The file ends after {} bytes, inside its header, so every tensor is lost.", end),
         .tensors = lose_all(),
         .file = source_.name(),
         .offset_bytes = end,
         .length_bytes = missing_bytes});
  }

  void report(std::string message, Range range, std::vector<std::string> tensors = {}) {
    header_.findings.push_back({lens::rule_id::malformed, std::move(message), replace_advice, std::move(tensors),
                                source_.name(), range.offset, range.length});
  }

  lens::Source source_;
  std::uint64_t start_;
  Header header_;
};

}  // namespace

std::uint64_t declared_length(std::string_view start) {
  std::uint64_t length = 0;
  for (std::size_t i = length_field_bytes; i-- > 0;) length = length << 8 | static_cast<unsigned char>(start.at(i));
  return length;
}

Header read_header(const lens::Source& source, std::uint64_t offset) { return Reader(source, offset).read(); }

lens::TensorSpec tensor_of(const Entry& entry) {
  lens::TensorSpec tensor{.name = entry.name, .shape = entry.shape, .dtype_name = entry.dtype};
  if (const auto plain = plain_dtype(entry.dtype)) {
    tensor.dtype = *plain;
  } else if (entry.dtype == "F4") {
    tensor.dtype = LENS_F32;
    tensor.encoding = small_floats::f4();
  } else {
    tensor.state = LENS_TENSOR_UNDECODABLE;
    tensor.note = is_f6(entry.dtype)
                      ? fmt::format("safetensors does not specify the order of the bits of {}", entry.dtype)
                      : fmt::format("the dtype '{}' is not one that this version of lens knows", entry.dtype);
  }
  if (entry.is_lost) tensor.state = LENS_TENSOR_LOST;
  return tensor;
}

lens::Storage storage_of(const lens::Source& source, const Header& header, const Entry& entry) {
  return {source, lens::checked_add(header.data_offset, entry.begin), entry.end - entry.begin};
}

}  // namespace safetensors
