#include "scan/copies.hpp"

#include <bit>
#include <deque>

namespace lens::core {
namespace {

// Writers round in different ways, so a copy may be the next value of its dtype on either side. `cut` rounds a
// magnitude down. Returns `count` if all are alike.
template <class Cut>
std::size_t first_unlike(const std::uint32_t* values, const std::uint16_t* copy, std::size_t count, Cut cut) {
  const auto is_unlike = [&](std::size_t i) -> std::uint32_t {
    const auto magnitude = static_cast<std::int32_t>(values[i] & 0x7FFFFFFF);
    const std::int32_t own = copy[i] & 0x7FFF;
    const std::int32_t step = own - cut(magnitude);
    const std::uint32_t has_other_sign = (values[i] >> 31) ^ (copy[i] >> 15U);
    // A value that is not finite has its own finding.
    return (magnitude < 0x7F800000) & ((step < 0) | (step > 1) | (has_other_sign & (own != 0)));
  };
  std::uint32_t any = 0;
  for (std::size_t i = 0; i < count; ++i) any |= is_unlike(i);
  std::size_t first = any != 0 ? 0 : count;
  while (first < count && is_unlike(first) == 0) ++first;
  return first;
}

std::size_t first_difference(lens_dtype dtype, const std::byte* values, lens_dtype copy_dtype, const std::byte* copy,
                             std::size_t count) {
  if (dtype == copy_dtype) {
    const std::size_t width = traits(dtype).bytes;
    if (std::memcmp(values, copy, count * width) == 0) return count;
    return static_cast<std::size_t>(std::mismatch(values, values + count * width, copy).first - values) / width;
  }
  if (dtype != LENS_F32 || (copy_dtype != LENS_BF16 && copy_dtype != LENS_F16)) return 0;
  const auto* wide = reinterpret_cast<const std::uint32_t*>(values);
  const auto* narrow = reinterpret_cast<const std::uint16_t*>(copy);
  if (copy_dtype == LENS_BF16) return first_unlike(wide, narrow, count, [](std::int32_t bits) { return bits >> 16; });
  return first_unlike(wide, narrow, count, [](std::int32_t bits) {
    constexpr std::int32_t largest = 0x7BFF;
    return std::min(std::bit_cast<std::int32_t>(std::bit_cast<float>(bits) * 0x1p-112F) >> 13, largest);
  });
}

class ComparingReader final : public Reader {
 public:
  ComparingReader(const Tensor& tensor, StorageScans& storages, ReportDifference report)
      : dtype_(tensor.dtype), values_(tensor, storages), report_(std::move(report)) {
    take_traits_of(values_);
    for (const Copy& copy : *tensor.copies)
      take_traits_of(readers_.emplace_back(copies_.emplace_back(tensor.stored_in(copy)), storages));
  }

  const std::byte* read(Range elements, ReadSpace& space) const override {
    const std::byte* values = values_.read(elements, space);
    for (std::size_t i = 0; i < copies_.size() && elements.count > 0; ++i) {
      const std::byte* copy = readers_[i].read(elements, space.input(0));
      const std::size_t first = first_difference(dtype_, values, copies_[i].dtype, copy, elements.count);
      if (first < elements.count) report_(i, elements.first + first);
    }
    return values;
  }

 private:
  void take_traits_of(const Reader& reader) {
    is_sequential_ = is_sequential_ || reader.is_sequential();
    is_linear_ = is_linear_ && reader.is_linear();
    is_remote_ = is_remote_ || reader.is_remote();
  }

  lens_dtype dtype_;
  TensorReader values_;
  std::deque<Tensor> copies_;
  std::deque<TensorReader> readers_;
  ReportDifference report_;
};

}  // namespace

std::shared_ptr<const Reader> comparing_reader(const Tensor& tensor, StorageScans& storages, ReportDifference report) {
  return std::make_shared<ComparingReader>(tensor, storages, std::move(report));
}

}  // namespace lens::core
