#pragma once

#include <memory>
#include <mutex>

#include "kernels.hpp"
#include "layout.hpp"

namespace lens::integer {

// The codes of some rows, still packed, but row after row however they were stored.
class CodeBand {
 public:
  using Storage = std::vector<std::uint32_t>;

  CodeBand(const Layout& layout, Rows rows, Storage storage = {});
  Storage release() && { return std::move(words_); }

  // Must return before `row` is called. Threads that call it at once share the work.
  void load(const Parts& parts);

  [[nodiscard]] Rows rows() const { return rows_; }
  // The result points into this band, or into `scratch`, which has a byte for each column.
  [[nodiscard]] Codes row(std::uint64_t row, std::span<std::uint8_t> scratch) const;

 private:
  // A share of the work: some words of every row.
  struct Stripe {
    std::mutex mutex;
    bool is_loaded = false;
  };

  void load_stripe(const Parts& parts, std::size_t index);

  Layout layout_;
  Rows rows_;
  Rows stored_rows_;
  std::size_t row_bytes_;
  Storage words_;
  std::vector<Stripe> stripes_;
};

// A slab of a transposed weight is thousands of short runs of its codes. So those are read for several slabs at once,
// and the last few such bands of a checkpoint are kept here. Safe to call from many threads.
class BandCache {
 public:
  // The band that holds a row. `weight` is any number that tells the weights apart.
  std::shared_ptr<CodeBand> band_of(std::uint64_t weight, const Layout& layout, std::uint64_t row);

 private:
  struct Entry {
    std::uint64_t weight;
    std::shared_ptr<CodeBand> band;
  };

  std::mutex mutex_;
  CodeBand::Storage spare_;     // fresh pages would cost as much as the decoding
  std::vector<Entry> entries_;  // the oldest first
};

constexpr bool is_transposed(Packing packing) { return packing == Packing::gptq || packing == Packing::awq; }

}  // namespace lens::integer
