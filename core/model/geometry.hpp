// Boxes of elements, and where they lie in flat memory.
#pragma once

#include <span>

#include "support/basics.hpp"

namespace lens::core {

struct Box {
  Shape origin;
  Shape extent;
};

// These two throw `damaged` if the result overflows.
std::uint64_t element_count(std::span<const std::uint64_t> shape);
// The distance from the first element to just past the last. 0 for an empty box.
std::uint64_t span_elements(std::span<const std::uint64_t> extent, std::span<const std::uint64_t> strides);

Shape dense_strides(std::span<const std::uint64_t> shape);
// Whether the strides are those of a dense row-major box, on every axis where they matter.
bool is_dense(std::span<const std::uint64_t> extent, std::span<const std::uint64_t> strides);

// Whether reading in row-major order only ever moves forwards in memory.
bool is_monotonic(std::span<const std::uint64_t> extent, std::span<const std::uint64_t> strides);

std::uint64_t flat_offset(std::span<const std::uint64_t> coordinates, std::span<const std::uint64_t> strides);
Shape coordinates_of(std::uint64_t element, std::span<const std::uint64_t> shape);

// The few boxes that make up `count` consecutive elements in row-major order.
std::vector<Box> boxes_of_range(std::uint64_t first, std::uint64_t count, std::span<const std::uint64_t> shape);

// Returns false if the boxes share no element.
bool intersect(const Box& a, const Box& b, Box& common);

// Whether any two of these non-empty boxes share an element.
bool any_overlap(std::vector<Box> boxes);

}  // namespace lens::core
