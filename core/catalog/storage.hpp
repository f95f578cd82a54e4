#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>

#include "io/source.hpp"
#include "model/tensor.hpp"

namespace lens::core {

Layout layout_from(const lens_layout* declared);

// See `lens_storage`.
struct Extent {
  Source* source;
  std::uint64_t offset;
  std::uint64_t length;
  std::uint64_t checksum;
  std::uint32_t checksum_kind;
  std::uint32_t flags;

  [[nodiscard]] bool fits() const { return offset <= source->size() && length <= source->size() - offset; }
  [[nodiscard]] FileRange in_file() const { return source->in_file(offset, length); }
  [[nodiscard]] NamedRange in_named_file() const { return source->in_named_file(offset, length); }
};

// A range of bytes that tensors view. Its exact place may be known only once its format has been asked to locate it.
class Storage {
 public:
  Storage(const lens_storage& declared, const Plugin& format);

  // The storage itself, or the envelope around it.
  [[nodiscard]] const Extent& declared() const { return declared_; }
  [[nodiscard]] bool is_deferred() const { return deferred_ != nullptr; }

  // These locate the storage on first use, and throw the same error every time if that failed. Safe on any thread.
  const Extent& exact();
  const Layout& layout_or(const Layout& of_piece);

  // Once it has been verified, so that a second pass neither repeats the work nor the finding.
  void forget_checksum();

  // Most have one piece that views them, and need none of the checks for tensors that share data.
  void count_view() { views_.fetch_add(1, std::memory_order_relaxed); }
  [[nodiscard]] bool is_shared() const { return views_ > 1; }

  // Among the storages of its checkpoint, once that is open. Until then it is a number that few others have.
  [[nodiscard]] std::uint32_t position() const { return position_; }
  void set_position(std::size_t position) { position_ = static_cast<std::uint32_t>(position); }

 private:
  struct Deferred {
    const Plugin* format;
    decltype(lens_storage::locate) locate;
    void* context;
    bool is_verified = false;  // perhaps by another rank, before this one has located it
    std::mutex mutex = {};
    std::optional<Extent> extent = {};
    std::optional<Layout> layout = {};
    std::unique_ptr<Error> failure = {};
  };

  void locate();

  Extent declared_;
  std::unique_ptr<Deferred> deferred_;
  std::atomic<std::uint32_t> views_ = 0;
  std::uint32_t position_ = static_cast<std::uint32_t>(reinterpret_cast<std::uintptr_t>(this) / sizeof(Extent));
};

}  // namespace lens::core
