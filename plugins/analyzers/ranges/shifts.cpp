#include "shifts.hpp"

#include <fmt/core.h>

#include <cstring>
#include <lens/text.hpp>

#include "lib/bit_patterns/float_block.hpp"
#include "lib/weights/weights.hpp"

namespace lens::ranges {
namespace {

constexpr std::size_t probe_stride_bytes = 2048;
constexpr std::size_t tested_values = 64;

// The values of a block as they would be from some byte on.
template <class Word>
class Reading {
 public:
  // Patterns from `lowest` up to `highest` are magnitudes that weights have, and few of those are below `faint`.
  Reading(std::span<const std::byte> bytes, Word lowest, Word faint, Word highest)
      : bytes_(bytes), lowest_(lowest), faint_(faint), highest_(highest) {}

  [[nodiscard]] std::size_t size() const { return bytes_.size() / sizeof(Word); }

  [[nodiscard]] bool is_wild(std::size_t i) const {
    const Word magnitude = at(i, 0) & mask;
    return magnitude != 0 && !is_ordinary(magnitude);
  }

  // Random bytes give an ordinary value three times in five at most, and never so many on end.
  [[nodiscard]] std::size_t shift_at(std::size_t first) const {
    for (std::size_t shift = 1; shift < sizeof(Word); ++shift) {
      if (are_weights(first, shift)) return shift;
    }
    return 0;
  }

 private:
  static constexpr Word mask = static_cast<Word>(~Word{0}) >> 1;

  [[nodiscard]] Word at(std::size_t i, std::size_t shift) const {
    Word word;
    std::memcpy(&word, &bytes_[i * sizeof word + shift], sizeof word);
    return word;
  }

  [[nodiscard]] bool is_ordinary(Word magnitude) const { return magnitude >= lowest_ && magnitude < highest_; }

  [[nodiscard]] bool are_weights(std::size_t first, std::size_t shift) const {
    std::size_t wild = 0;
    std::size_t changes = 0;
    std::size_t negatives = 0;
    std::size_t faint = 0;
    for (std::size_t i = first; i < first + tested_values; ++i) {
      const Word word = at(i, shift);
      if ((word & mask) != 0 && !is_ordinary(word & mask)) return false;
      wild += is_wild(i);
      changes += word != at(i + 1, shift);
      negatives += word > mask;
      faint += (word & mask) != 0 && (word & mask) < faint_;
    }
    return 8 * wild >= tested_values && 8 * faint <= tested_values && 2 * changes >= tested_values &&
           16 * negatives >= tested_values && 4 * negatives <= 3 * tested_values;
  }

  std::span<const std::byte> bytes_;
  Word lowest_;
  Word faint_;
  Word highest_;
};

template <class Word>
void probe(const Reading<Word>& values, std::uint64_t first_element, Shift& shift) {
  constexpr std::size_t stride = probe_stride_bytes / sizeof(Word);
  for (std::size_t i = 0; i + tested_values + 2 <= values.size(); i += stride) {
    if (!(values.is_wild(i) | values.is_wild(i + 1) | values.is_wild(i + 2) | values.is_wild(i + 3))) continue;
    const std::size_t bytes = values.shift_at(i);
    if (bytes == 0) continue;
    // It goes on for as long as wild values follow closely.
    std::size_t begin = i;
    std::size_t end = i + 1;
    for (std::size_t j = i; j-- > 0 && j + tested_values > begin;) begin = values.is_wild(j) ? j : begin;
    for (std::size_t j = end; j < values.size() && j < end + tested_values; ++j) end = values.is_wild(j) ? j + 1 : end;
    shift.merge({first_element + begin, first_element + end, bytes});
    i = end - 1;
  }
}

// A tensor that was read, at its place in a file.
struct Placed {
  Tensor tensor;
  std::uint64_t offset_bytes;
  const Shift* shift;
  bool is_wild;
};

// Whatever its type, and however few its values.
bool has_wild_values(const Checkpoint& checkpoint, const Tensor& tensor) {
  const auto metric = [&](const char* name) { return checkpoint.metric(tensor, name).value_or(0); };
  if (!holds_values(tensor) || tensor.has_tag(tag::mask) || tensor.has_tag(tag::sentinel)) return false;
  return metric("max_abs") > 1e4 || metric("nan_count") > 0 || (metric("max_abs") > 0 && metric("p99_abs") < 1e-30);
}

// Blocks of codes are seen as their decoded values, so a shift shows only in their scales, which become random. That
// many of them are wild up to the end of the file has no other cause.
std::size_t start_of_wild_end(const Checkpoint& checkpoint, const std::vector<Placed>& file) {
  constexpr std::size_t fewest_tensors = 3;
  std::size_t start = file.size();
  std::size_t garbled = 0;
  for (std::size_t i = file.size(); i-- > 0;) {
    const Tensor& tensor = file[i].tensor;
    if (is_seen_as_stored(tensor) || !is_free_weight(tensor)) continue;
    if (!file[i].is_wild) return garbled >= fewest_tensors ? start : file.size();
    start = i;
    garbled += checkpoint.metric(tensor, "p99_abs").value_or(0) > 1e3;
  }
  return file.size();
}

// `witness` is a tensor that shows by how much, if there is one.
std::string shift_message(const Placed* witness, std::size_t tensor_count) {
  const std::string extent = tensor_count > 1 ? fmt::format("the values of {} tensors", tensor_count) : "these values";
  if (witness == nullptr)
    return extent + " are wild up to the end of the file, as when bytes were lost or added before them";
  const std::uint64_t added = witness->shift->bytes;
  const std::uint64_t lost = traits(witness->tensor.dtype()).bytes - added;
  const std::string bytes = std::min(lost, added) == 1 ? "a byte was" : "two bytes were";
  return fmt::format("{} are wild as they stand, and ordinary weights when read {} {}: {} {} before them", extent,
                     counted(std::min(lost, added), "byte"), lost <= added ? "earlier" : "further on", bytes,
                     lost == added  ? "lost or added"
                     : lost < added ? "lost"
                                    : "added");
}

void report_file(Checkpoint& checkpoint, const std::vector<Placed>& file) {
  const auto starts_sound = [](const Placed& placed) {
    return is_free_weight(placed.tensor) && placed.tensor.element_count() > tested_values &&
           (placed.shift != nullptr ? placed.shift->begin > probe_stride_bytes : !placed.is_wild);
  };
  // With no sound weight at all, it is the wrong byte order, which `implausible-weights` reports.
  if (std::ranges::none_of(file, starts_sound)) return;

  std::vector<bool> is_hit(file.size());
  for (std::size_t i = start_of_wild_end(checkpoint, file); i < file.size(); ++i) is_hit[i] = file[i].is_wild;
  for (std::size_t i = 0; i < file.size(); ++i) {
    const Shift* shift = file[i].shift;
    if (shift == nullptr) continue;
    is_hit[i] = true;
    // It runs on through tensors that are too small to show it, and need not spoil those of zeros.
    const auto spread = [&](std::size_t j, std::size_t step) {
      for (; j < file.size() && file[j].shift == nullptr && (file[j].is_wild || !is_weight(file[j].tensor)); j += step)
        is_hit[j] = file[j].is_wild;
    };
    if (shift->begin < tested_values) spread(i - 1, SIZE_MAX);
    if (shift->end + tested_values > file[i].tensor.element_count()) spread(i + 1, 1);
  }

  Finding finding{.rule = rule_id::shifted_range, .message = ""};
  const Placed* witness = nullptr;
  for (std::size_t i = 0; i < file.size(); ++i) {
    if (!is_hit[i]) continue;
    const Tensor& tensor = file[i].tensor;
    const Shift shift = file[i].shift != nullptr ? *file[i].shift : Shift{0, tensor.element_count()};
    if (witness == nullptr && file[i].shift != nullptr) witness = &file[i];
    finding.tensors.emplace_back(tensor.name());
    finding.size += static_cast<double>(shift.end - shift.begin);
    finding.regions.push_back({tensor.index(), unknown, shift.begin, shift.end});
    checkpoint.set_metric(tensor, "range_shifted_count", static_cast<double>(shift.end - shift.begin));
  }
  if (finding.tensors.empty()) return;
  finding.message = shift_message(witness, finding.tensors.size());
  checkpoint.add(finding);
}

}  // namespace

void Shift::update(const Block& block) {
  const std::span<const std::byte> data = block.raw<std::byte>();
  // From 2^-40 up to 2^12. F16 has so few exponents that it takes a lower limit, 16, to tell.
  if (block.dtype() == LENS_F32)
    return probe(Reading<std::uint32_t>(data, 87U << 23, 0, 139U << 23), block.first_element(), *this);
  if (block.dtype() != LENS_BF16 && block.dtype() != LENS_F16) return;
  const bool is_f16 = block.dtype() == LENS_F16;
  const std::uint16_t highest = is_f16 ? 19U << 10 : 139U << 7;
  // Only a widened F32 can be out of step without any large value.
  if (bit_patterns::FloatBlock(block).largest_magnitude < highest) return;
  probe(Reading<std::uint16_t>(data, is_f16 ? 1 : 87U << 7, is_f16 ? 1U << 10 : 0, highest), block.first_element(),
        *this);
}

void Shift::merge(const Shift& next) {
  if (!is_found()) *this = next;
  end = std::max(end, next.end);
}

void report_shifts(Checkpoint& checkpoint, const std::map<std::uint64_t, Shift>& shifts) {
  const auto is_wild_block_type = [&](const Tensor& tensor) {
    return !tensor.is_decoded() && tensor.is_floating() && !is_seen_as_stored(tensor) &&
           has_wild_values(checkpoint, tensor);
  };
  if (shifts.empty() && std::ranges::none_of(checkpoint.tensors(), is_wild_block_type)) return;
  std::map<std::string_view, std::vector<Placed>> files;
  for (const Tensor& tensor : checkpoint.tensors()) {
    if (tensor.is_alias() || tensor.is_decoded() || !checkpoint.metric(tensor, "sparsity")) continue;
    const Place place = checkpoint.locate(tensor, 0).value_or(Place{"", unknown});
    const auto shift = shifts.find(tensor.index());
    files[place.file].push_back({tensor, place.offset_bytes, shift != shifts.end() ? &shift->second : nullptr,
                                 has_wild_values(checkpoint, tensor)});
  }
  for (auto& [name, file] : files) {
    std::ranges::stable_sort(file, {}, &Placed::offset_bytes);
    report_file(checkpoint, file);
  }
}

}  // namespace lens::ranges
