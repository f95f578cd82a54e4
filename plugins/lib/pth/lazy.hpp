#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>

#include <lens/sdk/error.hpp>

namespace pth {

// What is needed to decode a tensor. It is loaded on first use, so that listing reads no weights, and dropped once
// every element has been served, so that memory does not grow with the number of tensors.
template <class Value>
class Lazy {
 public:
  Lazy(std::uint64_t element_count, std::function<Value()> load)
      : element_count_(element_count), load_(std::move(load)) {}

  std::shared_ptr<const Value> get_for(std::uint64_t elements) {
    const std::lock_guard lock(mutex_);
    if (failure_) throw lens::Error(*failure_);
    try {
      if (!value_) value_ = std::make_shared<const Value>(load_());
    } catch (const lens::Error& error) {
      if (error.status() == LENS_DAMAGED) failure_ = error;
      throw;
    }
    served_ += elements;
    if (served_ < element_count_) return value_;
    served_ = 0;
    return std::move(value_);
  }

 private:
  std::uint64_t element_count_;
  std::function<Value()> load_;
  std::mutex mutex_;
  std::shared_ptr<const Value> value_;
  std::optional<lens::Error> failure_;
  std::uint64_t served_ = 0;
};

}  // namespace pth
