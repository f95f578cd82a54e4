#include "lib/ranks/cuts.hpp"

namespace ranks {

void join_cut(RankSet& set, const std::string& name, const std::vector<Holder>& holders, std::size_t ranks,
              const Cut& cut) {
  const Holder& first = *std::ranges::find_if(holders, [](const Holder& holder) { return holder.tensor != nullptr; });
  const Shape part(first.tensor->shape.begin(), first.tensor->shape.end());
  const std::size_t axis = cut.axis.value_or(0);
  const bool is_cut = cut.axis && ranks > cut.repeats;
  const bool can_be_cut = !is_cut || (axis < part.size() && part[axis] % cut.blocks == 0);
  const std::uint64_t pieces = is_cut && can_be_cut ? ranks / cut.repeats : 1;
  Shape shape = part;
  if (pieces > 1) shape[axis] = lens::checked_multiply(part[axis], pieces);

  std::vector<lens::Slice> slices;
  std::vector<std::uint32_t> copies(pieces);  // how many ranks have given each piece
  const RankFile* lacking = nullptr;
  for (std::size_t i = 0; i < holders.size() && can_be_cut; ++i) {
    const auto& [file, tensor] = holders[i];
    if (tensor == nullptr || !std::ranges::equal(tensor->shape, part)) {
      if (!file->is_gone()) set.report_unlike(*file, *first.file, name);
      if (lacking == nullptr) lacking = file;
      continue;
    }
    const std::uint64_t piece = pieces > 1 ? i % ranks / cut.repeats : 0;
    const std::uint32_t copy = copies[piece]++;
    for (std::uint64_t block = 0; block < (pieces > 1 ? cut.blocks : 1); ++block) {
      lens::Slice& slice = slices.emplace_back(whole(*tensor, copy));
      if (pieces == 1) continue;
      slice.extent[axis] = part[axis] / cut.blocks;
      slice.from[axis] = block * slice.extent[axis];
      slice.to[axis] = (block * pieces + piece) * slice.extent[axis];
    }
  }
  if (std::ranges::count(copies, 0U) == 0) return set.add_weight(name, shape, std::move(slices));
  if (lacking != nullptr) return set.add_lost(name, shape, *lacking);
  for (const auto& [file, tensor] : holders) {
    if (tensor != nullptr) set.add_apart(*file, *tensor, name);
  }
}

}  // namespace ranks
