#include "io/fetch_plan.hpp"

namespace lens::core {
namespace {

constexpr std::uint64_t smallest_chunk_bytes = 128 << 10;
// Padding and headers are bridged. A tensor that was not selected is not, unless it is as small as they are.
constexpr std::uint64_t largest_gap_bytes = 8 << 10;

std::uint64_t end_of(const Need& need) { return need.range.offset + need.range.length; }

std::vector<Need> without_overlaps(std::vector<Need> needs) {
  std::erase_if(needs, [](const Need& need) { return need.range.length == 0; });
  std::ranges::stable_sort(needs, {}, [](const Need& need) { return std::tie(need.range.file, need.range.offset); });
  std::vector<Need> disjoint;
  for (const Need& need : needs) {
    if (disjoint.empty() || disjoint.back().range.file != need.range.file ||
        end_of(disjoint.back()) <= need.range.offset) {
      disjoint.push_back(need);
      continue;
    }
    Need& both = disjoint.back();
    both.range.length = std::max(end_of(both), end_of(need)) - both.range.offset;
    if (need.last_time > both.last_time) both.owner = need.owner;
    both.first_time = std::min(both.first_time, need.first_time);
    both.last_time = std::max(both.last_time, need.last_time);
    both.is_kept = both.is_kept && need.is_kept;
  }
  return disjoint;
}

void append(std::vector<Chunk>& chunks, Chunk part, double window, std::uint64_t largest_bytes) {
  if (!chunks.empty()) {
    Chunk& last = chunks.back();
    const double first_time = std::min(last.first_time, part.first_time);
    const double last_time = std::max(last.last_time, part.last_time);
    if (last.file == part.file && part.offset - last.end <= largest_gap_bytes &&
        part.end - last.offset <= largest_bytes &&
        (last_time - first_time <= window || part.end - last.offset <= smallest_chunk_bytes)) {
      last.end = part.end;
      last.first_time = first_time;
      last.last_time = last_time;
      last.shares.push_back(part.shares.front());
      return;
    }
  }
  chunks.push_back(std::move(part));
}

}  // namespace

std::vector<Chunk> plan_chunks(std::vector<Need> needs, double window, std::uint64_t largest_bytes) {
  std::vector<Chunk> chunks;
  for (const Need& need : without_overlaps(std::move(needs))) {
    const double time_per_byte =
        need.is_kept ? 0 : (need.last_time - need.first_time) / static_cast<double>(need.range.length);
    const auto longest = static_cast<std::uint64_t>(std::clamp<double>(
        window / std::max(time_per_byte, 1.0), smallest_chunk_bytes, static_cast<double>(largest_bytes)));
    const std::uint64_t step = divide_up(need.range.length, divide_up(need.range.length, longest));
    for (std::uint64_t done = 0; done < need.range.length; done += step) {
      const std::uint64_t length = std::min(step, need.range.length - done);
      const std::uint64_t offset = need.range.offset + done;
      const double first_time = need.first_time + time_per_byte * static_cast<double>(done);
      const double last_time = need.is_kept ? need.last_time : first_time + time_per_byte * static_cast<double>(length);
      const Share share{offset, offset + length, need.owner, need.is_kept ? unknown : length};
      append(chunks, {need.range.file, offset, offset + length, first_time, last_time, {share}}, window, largest_bytes);
    }
  }
  std::ranges::stable_sort(chunks, {}, &Chunk::first_time);
  return chunks;
}

}  // namespace lens::core
