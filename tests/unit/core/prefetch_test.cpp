// What the host tells a local transport ahead of its reads.
#include <condition_variable>
#include <mutex>

#include "memory.hpp"
#include "scan/prefetcher.hpp"
#include "support.hpp"

namespace lens::core {
namespace {

using namespace std::chrono_literals;

constexpr std::uint64_t mib = 1 << 20;
constexpr std::uint64_t file_mib = 400;

// A file of zeros that takes no memory, and a record of which MiB were asked for.
class Disk {
 public:
  std::size_t scan(const Describe& describe, const std::function<void(std::uint64_t offset)>& before_read) {
    // Opening the file reads its first few bytes.
    const auto in_scan = [&](std::uint64_t offset, std::size_t length) {
      if (length >= LENS_MAX_BLOCK_ELEMENTS) before_read(offset);
    };
    const Hooks hooks{.before_read = in_scan, .prefetch = std::bind_front(&Disk::note, this)};
    const Checkpoint checkpoint = scan_memory({zeros_.get(), file_mib * mib}, describe, 1, Distance::local, &hooks);
    return std::ranges::count(checkpoint.tensors, TensorState::read, &Tensor::state);
  }

  // Returns how many bytes have been asked for, once they are at least `bytes` and no more come.
  std::uint64_t settle(std::uint64_t bytes) {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, 60s, [&] { return bytes_ >= bytes; });
    for (std::uint64_t seen = bytes_; changed_.wait_for(lock, 100ms, [&] { return bytes_ != seen; });) seen = bytes_;
    return bytes_;
  }

  std::vector<bool> touched = std::vector<bool>(file_mib);

 private:
  void note(std::uint64_t offset, std::size_t length) {
    const std::lock_guard lock(mutex_);
    bytes_ += length;
    for (std::uint64_t at = offset / mib; at * mib < offset + length; ++at) touched.at(at) = true;
    changed_.notify_all();
  }

  std::unique_ptr<char, decltype(&std::free)> zeros_{static_cast<char*>(std::calloc(file_mib, mib)), std::free};
  std::mutex mutex_;
  std::condition_variable changed_;
  std::uint64_t bytes_ = 0;
};

TEST_CASE("prefetching keeps a bounded lead, and asks once for each byte of a tensor and for no other") {
  const auto describe = [](const lens::Source& file, lens::Catalog& catalog) {
    catalog.add({"large", LENS_U8, {250, mib}, {{catalog.add({file, 0, 250 * mib})}}});
    for (std::uint64_t i = 300; i < file_mib; ++i)
      catalog.add({std::to_string(i), LENS_U8, {mib}, {{catalog.add({file, i * mib, mib})}}});
  };
  Disk disk;
  std::uint64_t at_first_read = 0;
  std::uint64_t at_last_read = 0;
  const std::size_t read = disk.scan(describe, [&](std::uint64_t offset) {
    if (offset == 0) at_first_read = disk.settle(Prefetcher::lead_bytes);
    if (offset == (file_mib - 1) * mib) at_last_read = disk.settle(350 * mib);
  });
  CHECK(read == 101);
  CHECK(at_first_read >= Prefetcher::lead_bytes);
  CHECK(at_first_read <= Prefetcher::lead_bytes + 32 * mib);
  CHECK(at_last_read == 350 * mib);
  std::vector<bool> viewed(file_mib, true);
  std::fill_n(viewed.begin() + 250, 50, false);
  CHECK(disk.touched == viewed);
}

TEST_CASE("column shards are prefetched side by side") {
  constexpr std::uint64_t shard_mib = file_mib / 2;
  const auto describe = [](const lens::Source& file, lens::Catalog& catalog) {
    lens::TensorSpec tensor{"columns", LENS_U8, {shard_mib, 2 * mib}};
    for (const std::uint64_t shard : {0, 1}) {
      const lens::StorageId storage = catalog.add({file, shard * shard_mib * mib, shard_mib * mib});
      tensor.pieces.push_back({storage, {}, {0, shard * mib}, {shard_mib, mib}});
    }
    catalog.add(tensor);
  };
  Disk disk;
  std::vector<bool> touched;
  disk.scan(describe, [&](std::uint64_t offset) {
    if (offset != 0) return;
    disk.settle(Prefetcher::lead_bytes);
    touched = disk.touched;
  });
  for (const std::uint64_t start : {std::uint64_t{0}, shard_mib}) {
    CHECK(touched.at(start + 50));
    CHECK_FALSE(touched.at(start + 100));
  }
}

TEST_CASE("a view of a small part of its storage is not prefetched") {
  const auto describe = [](const lens::Source& file, lens::Catalog& catalog) {
    const lens::Layout narrow{0, {mib, 1}};
    catalog.add({"narrow", LENS_U8, {file_mib, mib / 8}, {{catalog.add({file, 0, file_mib * mib}), narrow}}});
  };
  Disk disk;
  std::uint64_t bytes = unknown;
  disk.scan(describe, [&](std::uint64_t offset) { bytes = offset == 0 ? disk.settle(0) : bytes; });
  CHECK(bytes == 0);
}

}  // namespace
}  // namespace lens::core
