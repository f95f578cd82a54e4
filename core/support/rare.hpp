#pragma once

#include <memory>
#include <utility>

namespace lens::core {

// A text or a container that is nearly always empty, and then takes only a pointer.
template <class Value>
class Rare {
 public:
  Rare() = default;
  Rare(Value value) : value_(value.empty() ? nullptr : std::make_unique<Value>(std::move(value))) {}
  Rare(const Rare& other) : Rare(*other) {}
  Rare(Rare&&) noexcept = default;
  Rare& operator=(Rare other) noexcept {
    value_.swap(other.value_);
    return *this;
  }

  const Value& operator*() const {
    static const Value empty;
    return value_ ? *value_ : empty;
  }
  const Value* operator->() const { return &**this; }
  Value& edit() { return value_ ? *value_ : *(value_ = std::make_unique<Value>()); }

 private:
  std::unique_ptr<Value> value_;
};

}  // namespace lens::core
