#include "tensors.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "lib/downloads/restart.hpp"
#include "types.hpp"

namespace lens::gguf {
namespace {

// A tensor while its entry is checked.
struct Slot {
  const TableEntry& entry;
  Type type;
  std::optional<std::uint64_t> bytes = std::nullopt;  // if its type and shape tell
  std::string fault = {};

  [[nodiscard]] std::uint64_t row_length() const { return entry.shape.empty() ? 1 : entry.shape.back(); }
};

std::optional<std::uint64_t> elements_in(const Shape& shape) {
  // More than any file holds, and few enough that their bytes can be added up.
  constexpr std::uint64_t too_many = std::uint64_t{1} << 56;
  std::uint64_t count = 1;
  for (const std::uint64_t length : shape) {
    if (length >= too_many || __builtin_mul_overflow(count, length, &count) || count >= too_many) return std::nullopt;
  }
  return count;
}

Slot slot_of(const TableEntry& entry) {
  constexpr std::uint64_t too_far_bytes = std::uint64_t{1} << 60;
  Slot slot{entry, type_of(entry.type_id)};
  const auto elements = elements_in(entry.shape);
  if (!elements || entry.offset_bytes >= too_far_bytes) {
    slot.fault = "its shape or offset is too large for any file";
  } else if (slot.type.has_size() && slot.row_length() % slot.type.values_per_block != 0) {
    slot.fault = fmt::format("its rows of {} values do not fill {} blocks of {}", slot.row_length(), slot.type.name,
                             slot.type.values_per_block);
  } else if (slot.type.has_size()) {
    slot.bytes = *elements / slot.type.values_per_block * slot.type.bytes_per_block;
  }
  return slot;
}

// ggml requires each tensor to begin where the one before it ends, after padding. That shows a changed offset, and
// nearly any changed type or shape.
void check_offsets(std::vector<Slot>& slots, const Header& header, std::uint64_t data_bytes) {
  std::optional<std::uint64_t> expected = 0;
  for (std::size_t i = 0; i < slots.size(); ++i) {
    Slot& slot = slots[i];
    std::uint64_t offset = slot.entry.offset_bytes;
    if (slot.fault.empty() && expected && offset != *expected) {
      const std::uint64_t next = i + 1 < slots.size() ? slots[i + 1].entry.offset_bytes : header.padded(data_bytes);
      const bool would_fit = slot.bytes && *expected + header.padded(*slot.bytes) == next;
      if (i == 0 || would_fit || offset % header.alignment != 0) {
        slot.fault = fmt::format("its offset is {}, where {} is expected", offset, *expected);
        if (would_fit) offset = *expected;
      } else if (Slot& before = slots[i - 1]; before.fault.empty()) {
        before.fault = fmt::format("its type and shape make it end at offset {}, but the next tensor begins at {}",
                                   *expected, offset);
      }
    } else if (slot.fault.empty() && offset % header.alignment != 0) {
      slot.fault = fmt::format("its offset, {}, is not a multiple of {}", offset, header.alignment);
    }
    expected = slot.bytes ? std::optional(offset + header.padded(*slot.bytes)) : std::nullopt;
  }
}

// A type of unknown size is taken to reach to the next tensor.
std::uint64_t room_for(const std::vector<Slot>& slots, std::size_t i, std::uint64_t data_bytes) {
  const std::uint64_t end = i + 1 < slots.size() ? slots[i + 1].entry.offset_bytes : data_bytes;
  return end > slots[i].entry.offset_bytes ? end - slots[i].entry.offset_bytes : 1;
}

// It is never called, but gives the tensor its size and its scheme in reports.
std::optional<Encoding> unread_encoding(const Slot& slot, std::uint64_t bytes) {
  const auto refuse = [why = slot.type.why_unread](const void*, std::size_t, std::uint64_t, void*) {
    throw unsupported(why);
  };
  if (slot.type.has_size()) return Encoding{slot.type.values_per_block, slot.type.bytes_per_block, refuse};
  const std::uint64_t elements = elements_in(slot.entry.shape).value_or(0);
  const std::uint64_t row_bytes = elements == 0 ? 0 : bytes / (elements / slot.row_length());
  if (row_bytes == 0 || std::max(row_bytes, slot.row_length()) > UINT32_MAX) return std::nullopt;
  return Encoding{static_cast<std::uint32_t>(slot.row_length()), static_cast<std::uint32_t>(row_bytes), refuse};
}

TensorSpec spec_of(const Slot& slot) {
  return {.name = slot.entry.name,
          .dtype = slot.type.dtype,
          .shape = elements_in(slot.entry.shape) ? slot.entry.shape : Shape{0},
          .dtype_name = slot.type.name,
          .encoding = slot.type.encoding};
}

void add_stored(const Slot& slot, const Storage& storage, Catalog& catalog) {
  TensorSpec tensor = spec_of(slot);
  tensor.pieces = {{catalog.add(storage)}};
  if (!slot.type.why_unread.empty()) {
    tensor.state = LENS_TENSOR_UNDECODABLE;
    tensor.note = slot.type.why_unread;
    tensor.encoding = unread_encoding(slot, storage.length_bytes);
  }
  catalog.add(tensor);
}

void add_lost(const Slot& slot, Catalog& catalog) {
  TensorSpec tensor = spec_of(slot);
  tensor.state = LENS_TENSOR_LOST;
  catalog.add(tensor);
}

// Faults in one table are likely to have one cause, so the first speaks for them.
std::optional<Finding> finding_of(const std::vector<Slot>& slots, const Source& source) {
  std::optional<Finding> finding;
  for (const Slot& slot : slots) {
    if (slot.fault.empty()) continue;
    if (!finding) {
      finding = {.rule = rule_id::malformed,
                 .message = fmt::format("the entry of '{}' is wrong: {}", slot.entry.name, slot.fault),
                 .file = source.name(),
                 .offset_bytes = slot.entry.place_bytes,
                 .length_bytes = slot.entry.length_bytes};
    }
    finding->tensors.push_back(slot.entry.name);
  }
  if (finding && finding->tensors.size() > 1) {
    finding->message += fmt::format(". It is the first of {} wrong entries", finding->tensors.size());
  }
  return finding;
}

// Where the last tensor ends, if that is known.
std::uint64_t end_of(const std::vector<Slot>& slots, const Header& header) {
  if (slots.empty() || !slots.back().bytes || !slots.back().fault.empty()) return unknown;
  return header.data_offset + slots.back().entry.offset_bytes + header.padded(*slots.back().bytes);
}

// ggml ignores such bytes, but they are the only sign of a table that has lost its last entries.
void report_trailing_bytes(std::uint64_t end, const Source& source, Catalog& catalog) {
  if (source.size() == unknown || end >= source.size()) return;
  catalog.add(Finding{.rule = rule_id::malformed,
                      .message = fmt::format("{} bytes follow the last tensor: something was appended, or the table "
                                             "of tensors is too short",
                                             source.size() - end),
                      .file = source.name(),
                      .offset_bytes = end,
                      .length_bytes = source.size() - end});
}

}  // namespace

void Model::add(const Source& source, const Header& header) {
  // A shard without tensors counts towards the model's size too.
  if (header.entries.empty()) catalog_.add(Storage{source, 0, 0});
  for (const auto& [key, json] : header.metadata) catalog_.add_fact(key, json);
  std::vector<Slot> slots;
  slots.reserve(header.entries.size());
  for (const TableEntry& entry : header.entries) slots.push_back(slot_of(entry));

  if (header.fault) {
    Finding finding = *header.fault;
    for (const Slot& slot : slots) {
      if (!names_.insert(slot.entry.name).second) continue;
      finding.tensors.push_back(slot.entry.name);
      add_lost(slot, catalog_);
    }
    catalog_.add(finding);
    return;
  }

  const std::uint64_t data_bytes = source.size() - std::min(source.size(), header.data_offset);
  check_offsets(slots, header, data_bytes);
  const std::uint64_t end = end_of(slots, header);
  std::optional<Finding> restart = end != unknown ? downloads::find_restart(source, end) : std::nullopt;
  for (std::size_t i = 0; i < slots.size(); ++i) {
    Slot& slot = slots[i];
    if (!names_.insert(slot.entry.name).second) {
      slot.fault = "an earlier tensor has the same name";
    } else if (!slot.fault.empty()) {
      add_lost(slot, catalog_);
    } else if (restart &&
               header.data_offset + slot.entry.offset_bytes + slot.bytes.value_or(0) > restart->offset_bytes) {
      restart->tensors.push_back(slot.entry.name);
      add_lost(slot, catalog_);
    } else {
      const std::uint64_t bytes = slot.bytes.value_or(room_for(slots, i, data_bytes));
      add_stored(slot, {source, header.data_offset + slot.entry.offset_bytes, bytes}, catalog_);
    }
  }
  if (const auto finding = finding_of(slots, source)) catalog_.add(*finding);
  restart ? catalog_.add(*restart) : report_trailing_bytes(end, source, catalog_);
}

}  // namespace lens::gguf
