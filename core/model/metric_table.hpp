// The metrics of all tensors of a checkpoint.
//
// Most metrics are undefined for a tensor, or the same as for its neighbours. So 64 tensors share one value of each
// metric until they differ in it, which takes a third of the memory. A pass over one metric reads no other.
#pragma once

#include <array>
#include <atomic>
#include <cmath>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace lens::core {

class MetricTable {
  struct Group;

 public:
  // One tensor's metrics, as they are now. It is valid as long as the table.
  class Row {
   public:
    Row() = default;

    [[nodiscard]] bool empty() const { return group_ == nullptr; }
    [[nodiscard]] std::size_t size() const { return empty() ? 0 : group_->columns.size(); }
    // NaN if it is undefined, or past the last.
    double operator[](std::size_t metric) const { return metric < size() ? group_->columns[metric].at(lane_) : NAN; }
    [[nodiscard]] std::vector<double> values() const;

   private:
    friend MetricTable;
    Row(const Group* group, std::size_t lane) : group_(group), lane_(lane) {}

    const Group* group_ = nullptr;
    std::size_t lane_ = 0;
  };

  // Only ever grows. The functions below take a tensor and a metric within these counts.
  void reserve(std::size_t tensor_count, std::size_t metric_count);

  [[nodiscard]] double at(std::size_t tensor, std::size_t metric) const {
    return tensor / lanes < groups_.size() ? groups_[tensor / lanes]->columns[metric].at(tensor % lanes) : NAN;
  }

  // These are safe on any thread, while none reads the metrics that they change. What is not finite is undefined.
  // Gives the tensor a row, unless it has one, and sets its first metrics.
  Row add_row(std::size_t tensor, std::span<const double> values);
  void remove_row(std::size_t tensor);
  // Does nothing to a tensor without a row.
  void set(std::size_t tensor, std::size_t metric, double value);

 private:
  static constexpr std::size_t lanes = 64;

  struct Column {
    std::uint64_t defined = 0;  // a bit for each lane
    double shared = 0;
    std::unique_ptr<std::array<double, lanes>> own;  // null while all that are defined have the shared value

    [[nodiscard]] double at(std::size_t lane) const {
      return (defined >> lane & 1) == 0 ? NAN : own ? (*own)[lane] : shared;
    }
    void set(std::size_t lane, double value);
    [[gnu::noinline]] void unshare();
  };

  struct Group {
    std::vector<Column> columns;
    std::uint64_t rows = 0;  // a bit for each lane that has one
    std::atomic_flag is_locked;

    // A mutex would take longer than the work, and threads seldom meet in a group.
    void lock();
    void unlock() { is_locked.clear(std::memory_order_release); }
  };

  std::vector<std::unique_ptr<Group>> groups_;
  std::size_t metric_count_ = 0;
};

}  // namespace lens::core
