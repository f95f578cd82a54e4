// Feeds arrays to the accumulator as the host would.
#pragma once

#include <doctest/doctest.h>

#include <algorithm>
#include <tuple>
#include <vector>

#include "analyzers/elementwise/accumulator.hpp"
#include "analyzers/elementwise/elements.hpp"
#include "unit/stats/support.hpp"

struct Array {
  template <class Word>
  Array(lens_dtype type, const std::vector<Word>& words)
      : dtype(type),
        bytes(reinterpret_cast<const char*>(words.data()), reinterpret_cast<const char*>(words.data() + words.size())) {
  }
  Array(const std::vector<float>& values) : Array(LENS_F32, values) {}
  Array(const std::vector<double>& values) : Array(LENS_F64, values) {}

  [[nodiscard]] std::uint64_t size() const { return bytes.size() / lens::traits(dtype).bytes; }

  lens_dtype dtype;
  std::vector<char> bytes;
};

template <class Number>
const Number* converted(const lens_block* block) {
  auto& values = std::get<std::vector<Number>>(
      *static_cast<std::tuple<std::vector<float>, std::vector<double>>*>(block->host_data));
  for (std::size_t i = values.size(); i < block->count; ++i) {
    values.push_back(static_cast<Number>(lens::elementwise::value_at(lens::Block(block), i).real));
  }
  return values.data();
}

struct Setup {
  lens::elementwise::Request request = {};
  std::vector<std::uint64_t> shape = {};  // a vector, if empty
  std::uint64_t blocks_per_slab = 2;
};

inline lens::elementwise::Result compare(const Array& base, const Array& other, Setup setup = {}) {
  constexpr std::uint64_t block_elements = 5003;  // more than a chunk, and no multiple of a vector
  if (setup.shape.empty()) setup.shape = {base.size()};
  const std::string argument = encode(setup.request);
  std::array<lens_tensor_info, 2> infos{};
  const std::array arrays{&base, &other};
  for (const int side : {0, 1}) {
    lens_tensor_info& info = infos.at(side);
    info.dtype = arrays.at(side)->dtype;
    info.dtype_name = lens::to_c(lens::traits(info.dtype).name);
    info.rank = static_cast<std::uint32_t>(setup.shape.size());
    info.shape = setup.shape.data();
    info.element_count = base.size();
  }
  infos[0].other = &infos[1];
  infos[0].argument = lens::to_c(argument);

  std::vector<lens::elementwise::Accumulator> slabs(base.size() / block_elements / setup.blocks_per_slab + 1);
  for (std::uint64_t first = 0; first < base.size(); first += block_elements) {
    std::array<std::tuple<std::vector<float>, std::vector<double>>, 2> scratch;
    const auto block_of = [&](int side) {
      const char* data = arrays.at(side)->bytes.data() + first * lens::traits(infos.at(side).dtype).bytes;
      return lens_block{sizeof(lens_block),
                        &scratch.at(side),
                        &infos.at(side),
                        first,
                        std::min(block_elements, base.size() - first),
                        data,
                        converted<float>,
                        converted<double>,
                        nullptr,
                        nullptr};
    };
    const lens_block a = block_of(0), b = block_of(1);
    slabs[first / block_elements / setup.blocks_per_slab].add(lens::Block(&a), lens::Block(&b));
  }
  for (std::size_t i = 1; i < slabs.size(); ++i) slabs[0].append(slabs[i]);
  return slabs[0].result(lens::Tensor(infos.data()));
}
