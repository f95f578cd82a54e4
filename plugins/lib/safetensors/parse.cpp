#include "parse.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <lens/positions.hpp>
#include <utility>

namespace safetensors {
namespace {

using json_walk::Type;
using json_walk::Value;

// Fills one entry from the values below it. The reference reader's JSON library also takes the three fields as an
// array, and a dtype as {"F32": null}.
class EntryReader {
 public:
  explicit EntryReader(const Value& value) : entry{std::string(value.key)}, is_array_(value.type == Type::array) {
    if (value.type != Type::object && !is_array_) refuse("is not an object");
  }

  void visit(const Value& value) {
    if (value.depth == 2) begin_field(value);
    if (value.depth == 3) add_member(value);
  }

  void finish() {
    for (std::size_t field = 0; field < field_names.size(); ++field) {
      if (!seen_.at(field)) refuse(fmt::format("has no '{}'", field_names.at(field)));
    }
    if (dtype_count_ != 1) refuse(expectations[dtype]);
    if (offset_count_ != 2) refuse(expectations[offsets]);
    entry.is_lost = !fault.empty();
    if (entry.is_lost) entry.shape.clear();
  }

  Entry entry;
  std::string fault;

 private:
  enum Field : std::size_t { dtype, shape, offsets, other };
  static constexpr std::array<std::string_view, 3> field_names{"dtype", "shape", "data_offsets"};
  static constexpr std::array<std::string_view, 3> expectations{
      "has a 'dtype' that is not a name", "has a 'shape' that is not a list of whole numbers from 0 up",
      "has 'data_offsets' that are not two whole numbers from 0 up"};

  void begin_field(const Value& value) {
    const auto named = static_cast<std::size_t>(std::ranges::find(field_names, value.key) - field_names.begin());
    field_ = static_cast<Field>(is_array_ ? std::min<std::size_t>(value.index, other) : named);
    if (field_ == other) {
      if (is_array_) refuse("is a list of more than three fields");
      return;
    }
    if (std::exchange(seen_.at(field_), true)) refuse(fmt::format("has '{}' twice", field_names.at(field_)));
    if (field_ == dtype && value.type == Type::string) return set_dtype(value.text);
    if (value.type != (field_ == dtype ? Type::object : Type::array)) refuse(expectations.at(field_));
  }

  void add_member(const Value& value) {
    if (field_ == other) return;
    if (value.type != (field_ == dtype ? Type::null : Type::natural)) return refuse(expectations.at(field_));
    if (field_ == dtype) set_dtype(value.key);
    if (field_ == shape) add_axis(value.natural);
    if (field_ == offsets) (offset_count_++ == 0 ? entry.begin : entry.end) = value.natural;
  }

  // With a few axes too many, only this tensor is refused, by the host.
  void add_axis(std::uint64_t extent) {
    if (entry.shape.size() == 2 * LENS_MAX_RANK) {
      throw lens::unsupported(fmt::format("a tensor has more than the limit of {} axes. Reshape it.", LENS_MAX_RANK));
    }
    entry.shape.push_back(extent);
  }

  void set_dtype(std::string_view name) {
    entry.dtype = name;
    ++dtype_count_;
  }

  void refuse(std::string_view why) {
    if (fault.empty()) fault = why;
  }

  bool is_array_;
  Field field_ = other;
  std::array<bool, 3> seen_{};
  std::size_t dtype_count_ = 0;
  std::size_t offset_count_ = 0;
};

class HeaderReader final : public json_walk::Visitor {
 public:
  explicit HeaderReader(ParsedHeader& header) : header_(header) {}

  void visit(const Value& value) override {
    if (value.depth == 0) {
      is_object_ = value.type == Type::object;
      if (!is_object_) refuse("it is not a JSON object");
    } else if (!is_object_) {
      return;
    } else if (value.depth == 1) {
      value.key == "__metadata__" ? begin_metadata(value) : begin_entry(value);
    } else if (entry_) {
      entry_->visit(value);
    } else if (value.depth == 2) {
      add_metadata(value);
    }
  }

  void leave(std::size_t depth) override {
    if (depth == 0) header_.is_closed = true;
    if (depth == 1 && entry_) finish_entry();
  }

 private:
  void begin_metadata(const Value& value) {
    if (std::exchange(has_metadata_, true)) refuse("it has '__metadata__' twice");
    if (value.type != Type::object && value.type != Type::null) refuse("its '__metadata__' is not an object");
  }

  void add_metadata(const Value& value) {
    if (value.type != Type::string) return refuse("its '__metadata__' holds a value that is not a string");
    header_.metadata.insert_or_assign(std::string(value.key), std::string(value.text));
  }

  void begin_entry(const Value& value) {
    if (value.index >= max_tensors + (has_metadata_ ? 1 : 0)) {
      throw lens::unsupported("the header has more than the limit of 2,000,000 tensors. Save them in several files.");
    }
    entry_.emplace(value);
    if (value.type != Type::object && value.type != Type::array) finish_entry();
  }

  void finish_entry() {
    entry_->finish();
    Entry& entry = entry_->entry;
    if (entry.is_lost) {
      refuse(fmt::format("the entry '{}' {}", entry.name, entry_->fault));
      header_.faulty.push_back(entry.name);
    }
    // Of two entries with one name, the last counts.
    std::vector<Entry>& entries = header_.entries;
    const auto has_its_name = [&](std::size_t i) { return entries[i].name == entry.name; };
    const std::size_t place = places_.add(lens::quick_hash(entry.name), entries.size(), has_its_name);
    (place == entries.size() ? entries.emplace_back() : entries[place]) = std::move(entry);
    entry_.reset();
  }

  void refuse(std::string_view why) {
    if (header_.fault.empty()) header_.fault = why;
  }

  ParsedHeader& header_;
  std::optional<EntryReader> entry_;
  lens::Positions places_;
  bool is_object_ = false;
  bool has_metadata_ = false;
};

}  // namespace

ParsedHeader parse_header(std::string_view json) {
  ParsedHeader header;
  HeaderReader reader(header);
  header.syntax_error = json_walk::walk(json, reader);
  return header;
}

}  // namespace safetensors
