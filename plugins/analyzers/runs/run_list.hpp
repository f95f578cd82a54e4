// Finds the long runs of one bit pattern in a tensor, while reading only a few bytes of every page of varied data.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

namespace lens::runs {

// Equal elements, from `begin` up to `end` in row-major order.
struct Run {
  std::uint64_t begin = 0;
  std::uint64_t end = 0;
  std::uint64_t bits = 0;

  [[nodiscard]] std::uint64_t size() const { return end - begin; }
  bool operator==(const Run&) const = default;
};

// Consecutive elements as they are stored, of at most 8 bytes each.
struct Elements {
  std::span<const std::byte> bytes;
  std::size_t width;
  std::uint64_t first;

  [[nodiscard]] std::size_t size() const { return bytes.size() / width; }

  [[nodiscard]] std::uint64_t bits_at(std::size_t i) const {
    std::uint64_t bits = 0;
    std::memcpy(&bits, &bytes[i * width], width);
    return bits;
  }

  // Whether `Count` bytes from `offset` come again one element later.
  template <std::size_t Count>
  [[nodiscard]] bool repeats(std::size_t offset) const {
    return offset + width + Count <= bytes.size() && std::memcmp(&bytes[offset], &bytes[offset + width], Count) == 0;
  }

  [[nodiscard]] Run run_around(std::size_t i) const {
    std::size_t low = i * width;
    while (low >= 8 && repeats<8>(low - 8)) low -= 8;
    while (low >= 1 && repeats<1>(low - 1)) --low;
    std::size_t high = i * width;
    while (repeats<8>(high) && repeats<512>(high)) high += 512;
    while (repeats<8>(high)) high += 8;
    while (repeats<1>(high)) ++high;
    return {first + (low + width - 1) / width, first + high / width + 1, bits_at(i)};
  }
};

// The long runs of a stretch of elements, and its first and last however short, since those may go on next door.
class RunList {
 public:
  static constexpr std::size_t capacity = 16384;
  static constexpr std::size_t shortest_allowed_bytes = 256;

  // `block` follows directly on what was seen before. `shortest_bytes` is the same in every call.
  void update(const Elements& block, std::size_t shortest_bytes) {
    shortest_ = shortest_bytes / block.width - 1;  // Bytes that start inside an element fill one element less.
    // Off a power of two, so that the probes do not keep to the same few columns.
    const std::size_t stride = (shortest_bytes / 2 - 24) / block.width;
    const std::size_t count = block.size();
    append(block.run_around(0));
    for (std::size_t i = stride / 2; i < count; i += stride) {
      ++probes_;
      if (block.first + i < runs_.back().end) continue;
      if (block.repeats<8>(i * block.width)) {
        append(block.run_around(i));
      } else {
        ++varied_probes_;
      }
    }
    if (runs_.back().end < block.first + count) append(block.run_around(count - 1));
  }

  void merge(const RunList& next) {
    for (const Run& run : next.runs_) append(run);
    probes_ += next.probes_;
    varied_probes_ += next.varied_probes_;
    has_overflowed_ |= next.has_overflowed_;
  }

  [[nodiscard]] const std::vector<Run>& runs() const { return runs_; }
  [[nodiscard]] bool is_long(const Run& run) const { return run.size() >= shortest_; }
  [[nodiscard]] bool has_overflowed() const { return has_overflowed_; }
  // An estimate of the share of the elements that differ from their neighbours.
  [[nodiscard]] double varied_share() const {
    return static_cast<double>(varied_probes_) / static_cast<double>(std::max<std::uint64_t>(probes_, 1));
  }

 private:
  void append(const Run& run) {
    if (!runs_.empty() && runs_.back().end == run.begin && runs_.back().bits == run.bits) {
      runs_.back().end = run.end;
    } else if (runs_.size() > 1 && (!is_long(runs_.back()) || runs_.size() == capacity)) {
      has_overflowed_ |= is_long(runs_.back());
      runs_.back() = run;
    } else {
      runs_.push_back(run);
    }
  }

  std::vector<Run> runs_;
  std::uint64_t shortest_ = 0;
  std::uint64_t probes_ = 0;
  std::uint64_t varied_probes_ = 0;
  bool has_overflowed_ = false;
};

}  // namespace lens::runs
