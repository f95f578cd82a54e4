#include "repeats.hpp"

#include <fmt/core.h>

#include <lens/text.hpp>
#include <map>
#include <set>
#include <tuple>

#include "lib/weights/weights.hpp"

namespace lens::ranges {
namespace {

constexpr std::uint64_t shortest_repeat_bytes = 1024;

std::uint64_t element_at(const Tensor& tensor, std::uint64_t offset_bytes) {
  return offset_bytes / traits(tensor.dtype()).bytes;
}

std::uint64_t row_bytes(const Tensor& tensor) { return tensor.row_length() * traits(tensor.dtype()).bytes; }

// Of one matrix of a stack of experts, or else of the whole tensor.
std::uint64_t matrix_bytes(const Tensor& tensor) {
  const bool is_stack = tensor.rank() > 2 && tensor.component() == component::expert;
  return tensor.element_count() / (is_stack ? tensor.shape().front() : 1) * traits(tensor.dtype()).bytes;
}

// Storage moves whole pages. Within a filter, input channels are tiled to add more of them.
std::uint64_t shortest_distance_bytes(const Tensor& tensor) {
  const bool has_filters =
      tensor.rank() > 2 && tensor.component() != component::expert && tensor.row_length() < shortest_row_of_a_stack;
  return std::max(storage_page_bytes, has_filters ? matrix_bytes(tensor) / tensor.shape().front() : 0);
}

class Repeats {
 public:
  Repeats(Checkpoint& checkpoint, std::vector<Repeat> all) : checkpoint_(checkpoint), all_(std::move(all)) {
    for (const Repeat& repeat : all_) {
      ++by_pair_[{repeat.tensor, repeat.source}];
      by_roles_[roles_of(repeat)].insert(repeat.tensor);
    }
  }

  // By the distance from their sources. Those of whole tensors count only as the middle of a longer range.
  [[nodiscard]] std::vector<std::vector<Repeat>> causes() const {
    std::vector<std::vector<Repeat>> causes;
    std::map<std::pair<std::string_view, std::uint64_t>, std::size_t> places;
    for (const bool wholes : {false, true}) {
      for (const Repeat& repeat : all_) {
        if (is_contained(repeat) != wholes || (!wholes && is_meant(repeat))) continue;
        const auto [file, offset] = place_of(repeat.tensor, repeat.offset_bytes);
        const std::pair key(file, offset - place_of(repeat.source, repeat.source_offset_bytes).offset_bytes);
        if (!wholes && (offset == unknown || !places.contains(key))) {
          places[key] = causes.size();
          causes.emplace_back();
        }
        if (const auto place = places.find(key); place != places.end() && (!wholes || offset != unknown))
          causes[place->second].push_back(repeat);
      }
    }
    return causes;
  }

  [[nodiscard]] Finding finding_for(const std::vector<Repeat>& cause) const {
    Finding finding{.rule = rule_id::repeated_range, .message = ""};
    for (const bool sources : {false, true}) {
      for (const Repeat& repeat : cause) {
        const Tensor& tensor = at(sources ? repeat.source : repeat.tensor);
        const std::uint64_t offset = sources ? repeat.source_offset_bytes : repeat.offset_bytes;
        if (std::ranges::count(finding.tensors, tensor.name()) == 0) finding.tensors.emplace_back(tensor.name());
        finding.regions.push_back(
            {tensor.index(), unknown, element_at(tensor, offset), element_at(tensor, offset + repeat.length_bytes)});
        if (!sources) finding.size += static_cast<double>(repeat.length_bytes);
      }
    }
    const Repeat& first = cause.front();
    const Place source = place_of(first.source, first.source_offset_bytes);
    finding.key = fmt::format("from:{}", first.offset_bytes);
    finding.message = fmt::format(
        "at least {} bytes stand twice: those of {} equal those of {}{}. One of the two has replaced other weights",
        finding.size, at(first.tensor).name(),
        first.source == first.tensor ? "an earlier part of it" : at(first.source).name(),
        source.offset_bytes != unknown ? fmt::format(", from byte {} on", source.offset_bytes) : "");
    return finding;
  }

 private:
  using Roles = std::tuple<std::string_view, std::string_view, std::uint64_t>;

  [[nodiscard]] const Tensor& at(std::uint64_t index) const { return checkpoint_.tensors()[index]; }

  [[nodiscard]] Roles roles_of(const Repeat& repeat) const {
    return {at(repeat.tensor).role(), at(repeat.source).role(), repeat.offset_bytes - repeat.source_offset_bytes};
  }

  [[nodiscard]] Place place_of(std::uint64_t index, std::uint64_t offset_bytes) const {
    return checkpoint_.locate(at(index), element_at(at(index), offset_bytes)).value_or(Place{"", unknown});
  }

  // One tensor holds all of the other, as a fused or flat one holds its parts.
  [[nodiscard]] bool is_contained(const Repeat& repeat) const {
    if (repeat.is_whole == 0) return false;
    const auto bytes_of = [](const Tensor& tensor) { return tensor.element_count() * traits(tensor.dtype()).bytes; };
    const bool is_source_larger = bytes_of(at(repeat.source)) > bytes_of(at(repeat.tensor));
    const Tensor& whole = at(is_source_larger ? repeat.source : repeat.tensor);
    const Tensor& part = at(is_source_larger ? repeat.tensor : repeat.source);
    const std::uint64_t start = is_source_larger ? repeat.source_offset_bytes - repeat.offset_bytes
                                                 : repeat.offset_bytes - repeat.source_offset_bytes;
    const bool keeps_rows = row_bytes(whole) == row_bytes(part) && start % row_bytes(part) == 0;
    if (repeat.tensor == repeat.source) return keeps_rows;
    return start <= bytes_of(whole) - bytes_of(part) &&
           (keeps_rows || whole.rank() == 1 || start % bytes_of(part) == 0);
  }

  // A model copies rows to the same columns, and does so for a reason that shows.
  [[nodiscard]] bool is_meant(const Repeat& repeat) const {
    const Tensor& tensor = at(repeat.tensor);
    const Tensor& source = at(repeat.source);
    if (repeat.length_bytes < shortest_repeat_bytes || by_pair_.at({repeat.tensor, repeat.source}) > most_repeats)
      return true;
    if (!tensor.role().empty() && by_roles_.at(roles_of(repeat)).size() > 1) return true;
    const std::uint64_t distance = repeat.offset_bytes - repeat.source_offset_bytes;
    if (repeat.tensor == repeat.source && (repeats_by_shape(tensor) || distance < shortest_distance_bytes(tensor)))
      return true;
    // A matrix or an expert that was copied and has since been trained a little, or a draw from the same seed.
    if (repeat.offset_bytes % matrix_bytes(tensor) == repeat.source_offset_bytes % matrix_bytes(source)) return true;
    const std::uint64_t row = row_bytes(tensor);
    if (row != row_bytes(source) || repeat.offset_bytes % row != repeat.source_offset_bytes % row) return false;
    // Experts that were made of one dense layer's units, or a unit or a token that starts as another.
    const bool are_experts = tensor.component() == component::expert && source.component() == component::expert &&
                             tensor.layer() == source.layer() && repeat.tensor != repeat.source;
    return are_experts || repeat.length_bytes <= row + window_bytes ||
           (is_token_table(tensor) && is_token_table(source));
  }

  // Codes repeat where the weight that they decode to does.
  [[nodiscard]] bool repeats_by_shape(const Tensor& tensor) const {
    const std::uint64_t weight = checkpoint_.member(tensor.index()).part_of();
    return checkpoint_.metric(weight != unknown ? at(weight) : tensor, "slice_repeats_by_shape") == 1.0;
  }

  Checkpoint& checkpoint_;
  std::vector<Repeat> all_;
  std::map<std::pair<std::uint64_t, std::uint64_t>, std::size_t> by_pair_;
  std::map<Roles, std::set<std::uint64_t>> by_roles_;
};

}  // namespace

void report_repeats(Checkpoint& checkpoint, std::vector<Repeat> repeats) {
  // A tensor can turn out unreadable after it was measured.
  const auto was_read = [&](std::uint64_t index) {
    return checkpoint.metric(checkpoint.tensors()[index], "range_repeated_bytes").has_value();
  };
  std::erase_if(repeats, [&](const Repeat& repeat) { return !was_read(repeat.tensor) || !was_read(repeat.source); });
  if (repeats.empty()) return;
  std::ranges::sort(repeats, {}, [](const Repeat& repeat) { return std::pair(repeat.tensor, repeat.offset_bytes); });
  for (const Repeat& repeat : repeats) {
    const Tensor& tensor = checkpoint.tensors()[repeat.tensor];
    const double so_far = checkpoint.metric(tensor, "range_repeated_bytes").value_or(0);
    if (repeat.source != repeat.tensor)
      checkpoint.set_metric(tensor, "range_repeated_bytes", so_far + static_cast<double>(repeat.length_bytes));
  }
  const Repeats judged(checkpoint, std::move(repeats));
  for (const std::vector<Repeat>& cause : judged.causes()) checkpoint.add(judged.finding_for(cause));
}

}  // namespace lens::ranges
