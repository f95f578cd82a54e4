#include "numbers.hpp"

#include <fmt/core.h>

#include <cstring>
#include <memory>
#include <mutex>

namespace lens::onnx {
namespace {

constexpr std::uint64_t numbers_per_mark = 1 << 14;

struct Position {
  Range rest;      // the fields that follow
  Range run = {};  // what is left of the current one
};

class NumberList {
 public:
  NumberList(const Source& source, const Stored& tensor, const Type& type)
      : source_(source), name_(tensor.listed_as), numbers_(tensor.numbers), type_(type) {
    fixed_bytes_ = type.field == 4 ? 4 : type.field == 10 ? 8 : 0;
    kept_bytes_ = fixed_bytes_ > 0 ? fixed_bytes_ : type.bits > 0 ? 1 : traits(type.dtype).bytes;
    const std::uint64_t elements = count_of(tensor.shape);
    count_ = has_one_code_each() ? elements : type.raw_bytes(elements) / kept_bytes_;
  }

  void read(std::uint64_t first, std::size_t count, void* out) {
    if (type_.bits == 0) {
      const std::size_t parts = traits(type_.dtype).bytes / kept_bytes_;
      return read_numbers(first * parts, count * parts, static_cast<unsigned char*>(out));
    }
    const std::uint64_t step = has_one_code_each() ? 8 : type_.bits;
    const std::uint64_t first_bit = first * step;
    std::vector<unsigned char> bytes((first_bit % 8 + count * step + 7) / 8);
    read_numbers(first_bit / 8, bytes.size(), bytes.data());
    if (!has_one_code_each()) return type_.unpack(bytes.data(), first_bit % 8, count, out);
    for (std::size_t i = 0; i < count; ++i) type_.unpack(&bytes[i], 0, 1, static_cast<float*>(out) + i);
  }

 private:
  [[nodiscard]] bool has_one_code_each() const { return type_.bits == 6; }

  std::optional<std::uint64_t> take(Cursor& cursor, Position& at) const {
    while (at.run.size() == 0) {
      const auto field = cursor.next(at.rest);
      if (!field) return std::nullopt;
      if (field->number != numbers_.field) continue;
      if (field->wire == Wire::varint) return field->integer;
      at.run = field->value;
    }
    return fixed_bytes_ > 0 ? cursor.fixed(at.run, fixed_bytes_) : cursor.varint(at.run);
  }

  void set_marks() {
    Cursor cursor(source_);
    std::vector<Position> marks;
    std::uint64_t found = 0;
    for (Position at{numbers_.span};; ++found) {
      if (found % numbers_per_mark == 0) marks.push_back(at);
      if (!take(cursor, at)) break;
    }
    if (found != count_)
      throw damaged(fmt::format("'{}' holds {} numbers, and its shape needs {}", name_, found, count_));
    marks_ = std::move(marks);
  }

  void read_numbers(std::uint64_t first, std::size_t count, unsigned char* out) {
    if (const std::lock_guard lock(mutex_); marks_.empty()) set_marks();
    Cursor cursor(source_);
    Position at = marks_.at(first / numbers_per_mark);
    for (std::uint64_t i = 0; i < first % numbers_per_mark; ++i) take(cursor, at);
    for (std::size_t i = 0; i < count; ++i) {
      const auto number = take(cursor, at);
      if (!number) throw unavailable(source_.name() + " changed while it was read. Try again.");
      std::memcpy(out + i * kept_bytes_, &*number, kept_bytes_);
    }
  }

  Source source_;
  std::string name_;
  Numbers numbers_;
  Type type_;
  std::size_t fixed_bytes_;  // 0 for varints
  std::size_t kept_bytes_;   // the low ones of each number
  std::uint64_t count_;
  std::mutex mutex_;
  std::vector<Position> marks_;
};

}  // namespace

TensorSpec::Read number_reader(const Source& source, const Stored& tensor, const Type& type) {
  return [list = std::make_shared<NumberList>(source, tensor, type)](std::uint64_t first, std::size_t count,
                                                                     void* out) { list->read(first, count, out); };
}

}  // namespace lens::onnx
