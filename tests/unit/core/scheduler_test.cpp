// How workers hand slabs to one another.
#include <atomic>
#include <condition_variable>
#include <mutex>

#include "memory.hpp"
#include "support.hpp"

namespace lens::core {
namespace {

TEST_CASE("workers read on behind a slow merge, but only so far, and slabs still merge in order") {
  using namespace std::chrono_literals;
  constexpr unsigned workers = 8;
  constexpr std::uint64_t slabs = 300;
  constexpr std::uint64_t row = LENS_MAX_SLAB_ELEMENTS / 2 + 1;  // A slab holds one.
  // The two that are being merged, those that may wait, and one more from each other worker.
  constexpr std::uint64_t slabs_at_standstill = 2 + 256 + (workers - 1);

  std::mutex mutex;
  std::condition_variable changed;
  std::uint64_t begun = 0;
  std::uint64_t merges = 0;
  std::uint64_t begun_during_first_merge = 0;
  const auto read = [&](std::uint64_t first, std::size_t count, void* out) {
    std::memset(out, 1, count);
    if (first % row != 0) return;
    std::unique_lock lock(mutex);
    changed.wait(lock, [&] { return first < 2 * row || merges > 0; });
    ++begun;
    changed.notify_all();
  };
  const auto stall_once = [&] {
    std::unique_lock lock(mutex);
    if (merges++ > 0) return;
    changed.notify_all();
    changed.wait_for(lock, 300s, [&] { return begun >= slabs_at_standstill; });
    changed.wait_for(lock, 100ms, [&] { return begun > slabs_at_standstill; });
    begun_during_first_merge = begun;
  };
  const auto describe = [&](const lens::Source&, lens::Catalog& catalog) {
    catalog.add({.name = "t", .dtype = LENS_U8, .shape = {slabs, row}, .read = read});
  };
  const Hooks hooks{.before_merge = stall_once};
  // The analyzer throws if a slab is merged out of order.
  const Checkpoint checkpoint = scan_memory("x", describe, workers, Distance::local, &hooks);
  CHECK(begun_during_first_merge == slabs_at_standstill);
  CHECK(merges == slabs - 1);
  CHECK(checkpoint.tensors.at(0).metrics.size() == 1);
}

TEST_CASE("small tensors are read many at a time, unless they lie far apart") {
  constexpr std::uint64_t count = 1000;
  for (const std::uint64_t gap : {0, 3, 2000}) {
    Random random(gap);
    std::vector<std::pair<std::uint64_t, std::uint64_t>> ranges;
    std::string file;
    while (ranges.size() < count) {
      ranges.emplace_back(file.size(), 1 + random.below(999));
      for (std::uint64_t i = 0; i < ranges.back().second + gap; ++i) file += static_cast<char>(random.below(256));
    }
    const auto describe = [&](const lens::Source& source, lens::Catalog& catalog) {
      for (const auto& [offset, length] : ranges) {
        catalog.add({.name = std::to_string(offset),
                     .dtype = LENS_U8,
                     .shape = {length},
                     .pieces = {{catalog.add(lens::Storage{source, offset, length})}}});
      }
    };
    std::atomic<std::uint64_t> reads = 0;
    const Hooks hooks{.before_read = [&](std::uint64_t, std::size_t) { ++reads; }};
    const Checkpoint checkpoint = scan_memory(file, describe, 3, Distance::local, &hooks);
    for (std::size_t i = 0; i < count; ++i)
      CHECK(checkpoint.tensors.at(i).metrics[0] == fingerprint(file.substr(ranges[i].first, ranges[i].second)));
    CHECK((gap < 100 ? reads < 20 : reads >= count));
  }
}

}  // namespace
}  // namespace lens::core
