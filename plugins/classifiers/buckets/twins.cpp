#include "twins.hpp"

#include <cstring>
#include <lens/positions.hpp>
#include <utility>

#include "lib/numbering/numbering.hpp"
#include "name.hpp"

namespace lens::buckets {
namespace {

constexpr std::uint32_t no_tensor = UINT32_MAX;

// The position of the next one, or the size.
std::size_t find_digit(std::string_view text, std::size_t from) {
  // Eight letters are skipped at a time, while the high half of none is that of a digit.
  constexpr std::uint64_t ones = 0x0101010101010101;
  for (std::uint64_t word = 0; from + sizeof word <= text.size(); from += sizeof word) {
    std::memcpy(&word, &text[from], sizeof word);
    word = (word & 0xF0 * ones) ^ '0' * ones;
    if (((word - ones) & ~word & 0x80 * ones) != 0) break;
  }
  while (from < text.size() && !numbering::is_digit(text[from])) ++from;
  return from;
}

// Names and shapes lie all over the memory. g++ would drop a call that does only this.
[[gnu::always_inline]] inline void prefetch_after(std::span<const Tensor> tensors, std::size_t position) {
  const Tensor& later = tensors[std::min(position + 32, tensors.size() - 1)];
  __builtin_prefetch(later.name().data());
  __builtin_prefetch(later.name().data() + later.name().size());
  __builtin_prefetch(later.shape().data());
}

// A layer or an expert.
struct Item {
  std::string_view name;  // "layers.3."
  std::uint32_t number_at;
  std::uint32_t first;  // of its tensors
  std::uint32_t last;

  [[nodiscard]] std::string_view list() const { return name.substr(0, number_at); }
  [[nodiscard]] std::string_view number() const { return name.substr(number_at, name.size() - number_at - 1); }
};

class Items {
 public:
  Items(std::span<const Tensor> tensors, Sense label)
      : tensors_(tensors), label_(label), next_(tensors.size(), no_tensor) {}

  [[nodiscard]] bool empty() const { return items_.empty(); }

  // Each item is held against the last one of its list that stands for itself.
  void mark_twins(std::vector<Twin>& twins) const {
    std::unordered_map<std::string_view, const Item*> originals;
    for (const Item& item : items_) {
      const Item*& original = originals[item.list()];
      if (original == nullptr || !are_alike(item, *original)) original = &item;
      const auto number = static_cast<std::uint32_t>(numbering::number(item.number()).value());
      for (std::uint32_t own = item.first, other = original->first; own != no_tensor;
           own = next_[own], other = next_[other])
        twins[own] = {other, item.number_at, number};
    }
  }

  void add(std::uint32_t tensor) {
    const std::string_view name = tensors_[tensor].name();
    // Neighbours mostly belong to the same one.
    if (items_.empty() || !same_text(name.substr(0, items_[recent_].name.size()), items_[recent_].name)) {
      const auto [begin, end] = number_in(name);
      if (begin == end) return;
      const std::string_view own = name.substr(0, end + 1);
      recent_ = positions_.add(quick_hash(own), items_.size(), [&](std::size_t i) { return items_[i].name == own; });
      if (recent_ == items_.size()) return items_.push_back({own, static_cast<std::uint32_t>(begin), tensor, tensor});
    }
    next_[std::exchange(items_[recent_].last, tensor)] = tensor;
  }

 private:
  // The first segment that numbers an expert. That of a layer must be the first number of all, since `role_of` reads
  // later ones by their surroundings.
  std::pair<std::size_t, std::size_t> number_in(std::string_view name) {
    constexpr std::size_t most_digits = 9;
    for (std::size_t begin = 0, end = 0; (begin = find_digit(name, end)) < name.size();) {
      for (end = begin; end < name.size() && numbering::is_digit(name[end]);) ++end;
      const bool is_segment = begin > 1 && name[begin - 1] == '.' && end < name.size() && name[end] == '.';
      if (is_segment && end - begin <= most_digits && is_list(name.substr(0, begin - 1))) return {begin, end};
      if (label_ != Sense::expert) break;
    }
    return {};
  }

  bool is_list(std::string_view path) {
    const auto is_separator = [](char c) { return c == '.' || c == '/'; };
    const std::string_view label(std::find_if(path.rbegin(), path.rend(), is_separator).base(), path.end());
    const Segment*& known = labels_[label.size() % labels_.size()];
    if (known == nullptr || !same_text(known->text, label)) known = &reader_.segment(label);
    const Senses senses = known->ending;
    return senses.any(label_) && (label_ == Sense::expert || !senses.any(Sense::jobs));
  }

  [[nodiscard]] bool are_alike(const Item& a, const Item& b) const {
    std::uint32_t i = a.first;
    std::uint32_t j = b.first;
    for (; i != no_tensor && j != no_tensor; i = next_[i], j = next_[j]) {
      prefetch_after(tensors_, i);
      const Tensor& x = tensors_[i];
      const Tensor& y = tensors_[j];
      if (!same_text(x.name().substr(a.name.size()), y.name().substr(b.name.size())) || x.dtype() != y.dtype() ||
          !same_text(x.dtype_name(), y.dtype_name()) || !std::ranges::equal(x.shape(), y.shape(), std::equal_to()) ||
          x.element_count() != y.element_count())
        return false;
    }
    return i == j;
  }

  std::span<const Tensor> tensors_;
  Sense label_;
  std::vector<std::uint32_t> next_;  // for each tensor, in its item
  std::vector<Item> items_;
  Positions positions_;
  std::size_t recent_ = 0;
  NameReader reader_;
  std::array<const Segment*, 8> labels_{};  // the recent ones, by their lengths
};

}  // namespace

std::vector<Twin> find_twins(std::span<const Tensor> tensors) {
  std::vector<Twin> twins(tensors.size());
  for (std::uint32_t i = 0; i < twins.size(); ++i) twins[i].original = i;
  Items experts(tensors, Sense::expert);
  Items layers(tensors, Sense::stack);
  for (std::uint32_t i = 0; i < twins.size(); ++i) {
    prefetch_after(tensors, i);
    experts.add(i);
    if (experts.empty()) layers.add(i);
  }
  (experts.empty() ? layers : experts).mark_twins(twins);
  return twins;
}

}  // namespace lens::buckets
