// What goes into the test harness, and what comes out.
#pragma once

#include <algorithm>
#include <cstring>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "../sdk/finding.hpp"
#include "../sdk/tensor.hpp"

namespace lens::testing {

using Settings = std::map<std::string, std::string, std::less<>>;
using Values = std::map<std::string, double, std::less<>>;

namespace detail {
inline Error failure(const std::string& message) { return {LENS_FAILED, message}; }
}  // namespace detail

// No classifier runs here: set the bucket and the rest if the analyzer looks at them.
struct Input {
  std::string name;
  lens_dtype dtype;
  std::vector<std::uint64_t> shape;
  std::vector<std::byte> bytes;
  std::string bucket = "kernel";
  std::string component = "other";
  std::string role = {};
  std::string tags = {};
  std::uint64_t layer = unknown;
  Values metrics = {};                // those of other analyzers, for `finish_checkpoint`
  std::shared_ptr<Input> other = {};  // see pair()
  std::string argument = {};
};

// A tensor of any dtype, from its stored elements in row-major order.
template <class Word>
Input raw_tensor(std::string name, lens_dtype dtype, std::vector<std::uint64_t> shape, const std::vector<Word>& words) {
  const std::span<const std::byte> bytes = std::as_bytes(std::span(words));
  return {std::move(name), dtype, std::move(shape), {bytes.begin(), bytes.end()}};
}

// An F32 tensor.
inline Input tensor(std::string name, std::vector<std::uint64_t> shape, const std::vector<float>& values) {
  return raw_tensor(std::move(name), LENS_F32, std::move(shape), values);
}

// For a two-input analyzer.
inline Input pair(Input base, Input other) {
  if (base.shape != other.shape) throw detail::failure("the sides of '" + base.name + "' differ in shape");
  base.other = std::make_shared<Input>(std::move(other));
  return base;
}

// The defaults are the host's.
struct Cuts {
  std::uint64_t slab_elements = LENS_MAX_SLAB_ELEMENTS;
  std::uint64_t block_elements = LENS_MAX_BLOCK_ELEMENTS;
  std::size_t instances = 1;  // they take slabs in turn, as the host's threads might
  bool whole_rows = false;    // splits only the rows that the host would, however small the sizes above

  // The length of the slab, or the block, that begins at `first`.
  [[nodiscard]] std::uint64_t slab_at(std::uint64_t first, std::uint64_t end, std::uint64_t row) const {
    return run_at(first, end, row, slab_elements, LENS_MAX_SLAB_ELEMENTS);
  }
  [[nodiscard]] std::uint64_t block_at(std::uint64_t first, std::uint64_t end, std::uint64_t row) const {
    return run_at(first, end, row, block_elements, LENS_MAX_BLOCK_ELEMENTS);
  }

 private:
  [[nodiscard]] std::uint64_t run_at(std::uint64_t first, std::uint64_t end, std::uint64_t row, std::uint64_t wanted,
                                     std::uint64_t limit) const {
    const std::uint64_t most = std::clamp<std::uint64_t>(whole_rows ? std::max(wanted, row) : wanted, 1, limit);
    return std::min(end - first, row <= most ? most / row * row : std::min(most, row - first % row));
  }
};

struct Results {
  // Every declared metric is there, as NaN if it is undefined.
  std::map<std::string, Values, std::less<>> tensors;
  std::map<std::string, Values, std::less<>> summaries;  // of "global", "bucket.NAME" and "component.NAME"
  Settings hashes;                                       // by tensor
  Settings details;
  std::vector<Finding> findings;

  // Nothing if it is undefined. A misspelt name throws.
  [[nodiscard]] std::optional<double> metric(std::string_view tensor, std::string_view name) const {
    return look_up(tensors, tensor, name);
  }
  [[nodiscard]] std::optional<double> summary(std::string_view group, std::string_view name) const {
    return look_up(summaries, group, name);
  }

 private:
  static std::optional<double> look_up(const std::map<std::string, Values, std::less<>>& all, std::string_view owner,
                                       std::string_view name) {
    const auto values = all.find(owner);
    if (values == all.end()) throw detail::failure("there is no tensor or group '" + std::string(owner) + "'");
    const auto found = values->second.find(name);
    if (found == values->second.end()) throw detail::failure("there is no metric '" + std::string(name) + "'");
    return std::isnan(found->second) ? std::nullopt : std::optional(found->second);
  }
};

}  // namespace lens::testing
