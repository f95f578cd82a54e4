#include "code_band.hpp"

#include "lib/quantization/parts.hpp"
#include "transposition.hpp"

namespace lens::integer {
namespace {

using quantization::divide_up;
using Word = std::uint32_t;

constexpr std::size_t band_bytes = 8 << 20;
constexpr std::size_t stripe_words = 64;
// More only while threads are using them.
constexpr std::size_t kept_bands = 2;

std::size_t row_bytes_of(const Layout& layout) {
  if (layout.packing == Packing::row_pairs) return layout.columns;
  return divide_up(layout.columns * layout.bits, std::uint64_t{8} * layout.element_bytes) * layout.element_bytes;
}

Rows stored_rows_of(const Layout& layout, Rows rows) {
  return layout.packing == Packing::row_pairs ? Rows{rows.first / 2, divide_up(rows.end(), 2) - rows.first / 2} : rows;
}

}  // namespace

CodeBand::CodeBand(const Layout& layout, Rows rows, Storage storage)
    : layout_(layout),
      rows_(rows),
      stored_rows_(stored_rows_of(layout, rows)),
      row_bytes_(row_bytes_of(layout)),
      words_(std::move(storage)),
      stripes_(is_transposed(layout.packing) ? divide_up(row_bytes_ / sizeof(Word), stripe_words) : 1) {
  words_.resize(std::max(words_.size(), divide_up(stored_rows_.count * row_bytes_, sizeof(Word))));
}

void CodeBand::load(const Parts& parts) {
  // First what no other thread is at, then wait for the rest.
  for (std::size_t i = 0; i < stripes_.size(); ++i) {
    if (const std::unique_lock lock(stripes_[i].mutex, std::try_to_lock); lock) load_stripe(parts, i);
  }
  for (std::size_t i = 0; i < stripes_.size(); ++i) {
    const std::lock_guard lock(stripes_[i].mutex);
    load_stripe(parts, i);
  }
}

void CodeBand::load_stripe(const Parts& parts, std::size_t index) {
  if (stripes_[index].is_loaded) return;
  const std::size_t row_elements = row_bytes_ / layout_.element_bytes;
  if (is_transposed(layout_.packing)) {
    const std::size_t first = index * stripe_words;
    read_transposed(layout_, parts, rows_, first, std::min(first + stripe_words, row_elements), words_.data());
  } else {
    parts.read(0, stored_rows_.first * row_elements, stored_rows_.count * row_elements, words_.data());
  }
  stripes_[index].is_loaded = true;
}

Codes CodeBand::row(std::uint64_t row, std::span<std::uint8_t> scratch) const {
  const bool is_paired = layout_.packing == Packing::row_pairs;
  const std::size_t index = (is_paired ? row / 2 : row) - stored_rows_.first;
  Codes codes{.bytes = reinterpret_cast<const std::uint8_t*>(words_.data()) + index * row_bytes_,
              .shift = is_paired && row % 2 == 1 ? 4 : 0,
              .mask = (1 << layout_.bits) - 1,
              .flip = layout_.is_signed ? 1 << (layout_.bits - 1) : 0};
  if (layout_.bits < 8 && !is_paired) {
    unpack(codes.bytes, layout_.bits, scratch);
    codes.bytes = scratch.data();
  }
  return codes;
}

std::shared_ptr<CodeBand> BandCache::band_of(std::uint64_t weight, const Layout& layout, std::uint64_t row) {
  // A multiple of 8 for AWQ, and few enough that a tile of narrow rows stays small.
  const std::uint64_t height = std::clamp<std::uint64_t>(band_bytes / row_bytes_of(layout) / 8 * 8, 8, 4096);
  const std::uint64_t first = row / height * height;
  const std::lock_guard lock(mutex_);
  for (const Entry& entry : entries_) {
    if (entry.weight == weight && entry.band->rows().first == first) return entry.band;
  }
  for (auto entry = entries_.begin(); entry != entries_.end() && entries_.size() >= kept_bands;) {
    entry = entry->band.use_count() == 1 ? entries_.erase(entry) : entry + 1;
  }
  // The cache is always the last to let go of a band, so this runs under its lock.
  const auto recycle = [this](CodeBand* band) { spare_ = std::move(*std::unique_ptr<CodeBand>(band)).release(); };
  const Rows rows{first, std::min(height, layout.rows - first)};
  spare_.reserve(band_bytes / sizeof(Word));
  entries_.push_back({weight, {new CodeBand(layout, rows, std::move(spare_)), recycle}});
  return entries_.back().band;
}

}  // namespace lens::integer
