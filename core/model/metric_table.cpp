#include "model/metric_table.hpp"

#include <algorithm>
#include <bit>
#include <mutex>
#include <thread>

namespace lens::core {

std::vector<double> MetricTable::Row::values() const {
  std::vector<double> all(size());
  for (std::size_t metric = 0; metric < all.size(); ++metric) all[metric] = (*this)[metric];
  return all;
}

void MetricTable::Column::unshare() {
  own = std::make_unique_for_overwrite<std::array<double, lanes>>();
  own->fill(shared);
}

inline void MetricTable::Column::set(std::size_t lane, double value) {
  const std::uint64_t bit = std::uint64_t{1} << lane;
  defined &= ~bit;
  if (!std::isfinite(value)) return;
  if (!own && defined != 0 && std::bit_cast<std::uint64_t>(value) != std::bit_cast<std::uint64_t>(shared)) [[unlikely]]
    unshare();
  (own ? (*own)[lane] : shared) = value;
  defined |= bit;
}

void MetricTable::Group::lock() {
  while (is_locked.test_and_set(std::memory_order_acquire)) std::this_thread::yield();
}

void MetricTable::reserve(std::size_t tensor_count, std::size_t metric_count) {
  metric_count_ = std::max(metric_count_, metric_count);
  while (groups_.size() * lanes < tensor_count) groups_.push_back(std::make_unique<Group>());
  for (const std::unique_ptr<Group>& group : groups_) group->columns.resize(metric_count_);
}

MetricTable::Row MetricTable::add_row(std::size_t tensor, std::span<const double> values) {
  if (metric_count_ == 0) return {};
  Group& group = *groups_.at(tensor / lanes);
  const std::lock_guard lock(group);
  group.rows |= std::uint64_t{1} << tensor % lanes;
  Column* column = group.columns.data();
  for (const double value : values.first(std::min(values.size(), metric_count_))) column++->set(tensor % lanes, value);
  return {&group, tensor % lanes};
}

void MetricTable::remove_row(std::size_t tensor) {
  Group& group = *groups_.at(tensor / lanes);
  const std::lock_guard lock(group);
  group.rows &= ~(std::uint64_t{1} << tensor % lanes);
  for (Column& column : group.columns) column.set(tensor % lanes, NAN);
}

void MetricTable::set(std::size_t tensor, std::size_t metric, double value) {
  Group& group = *groups_.at(tensor / lanes);
  const std::lock_guard lock(group);
  if ((group.rows >> tensor % lanes & 1) != 0) group.columns.at(metric).set(tensor % lanes, value);
}

}  // namespace lens::core
