// Whole tensors, for an analyzer that has `measure` or for a command. <lens/abi/tensors.h> has the contracts.
#pragma once

#include <atomic>
#include <cmath>
#include <memory>
#include <optional>
#include <string>

#include "tensor.hpp"

namespace lens {

namespace detail {
// Hidden, so that each plugin has a count of its own.
[[gnu::visibility("hidden")]] inline std::atomic<std::uint64_t> held_bytes = 0;
}  // namespace detail

// All values of a tensor in row-major order. They count towards the budget until this is destroyed.
template <class Value>
class TensorValues : public std::span<const Value> {
 public:
  TensorValues(const lens_tensors* from, std::size_t tensor, lens_dtype dtype) {
    const lens_memory memory{this, detail::guarded([](TensorValues& self, size_t bytes, void** out) {
                               self.memory_ = {static_cast<Value*>(::operator new(bytes)), Release{bytes}};
                               detail::held_bytes += bytes;
                               *out = self.memory_.get();
                             })};
    call(from->read, from, tensor, dtype, detail::held_bytes.load(), &memory);
    std::span<const Value>::operator=({memory_.get(), memory_.get_deleter().bytes / sizeof(Value)});
  }

 private:
  struct Release {
    std::size_t bytes;

    void operator()(Value* values) const {
      ::operator delete(values);
      detail::held_bytes -= bytes;
    }
  };

  std::unique_ptr<Value, Release> memory_{nullptr, Release{0}};
};

// A view of `lens_tensors`.
class WholeTensors {
 public:
  explicit WholeTensors(const lens_tensors* tensors) : tensors_(tensors) {}

  [[nodiscard]] const lens_tensors* get() const { return tensors_; }
  [[nodiscard]] std::string_view name() const { return view(tensors_->name); }
  [[nodiscard]] std::size_t size() const { return tensors_->tensor_count; }
  [[nodiscard]] Facts facts() const { return detail::facts_of(tensors_); }
  [[nodiscard]] std::vector<Document> documents() const { return detail::documents_of(tensors_); }

  [[nodiscard]] Member member(std::size_t index) const { return detail::member_of(tensors_, index); }

  [[nodiscard]] std::optional<Member> find(std::string_view name) const {
    const auto index = detail::call_for<std::uint64_t>(tensors_->find, tensors_, to_c(name));
    return index != unknown ? std::optional(member(index)) : std::nullopt;
  }

  // As a rule reads it for this tensor: number(tensor, "config.num_attention_heads").
  [[nodiscard]] std::optional<double> number(const Tensor& tensor, std::string_view name) const {
    const auto value = detail::call_for<double>(tensors_->number, tensors_, tensor.index(), to_c(name));
    return std::isnan(value) ? std::nullopt : std::optional(value);
  }

  // Each call reads the tensor. A complex number gives its modulus.
  [[nodiscard]] TensorValues<float> floats(const Tensor& tensor) const { return {tensors_, tensor.index(), LENS_F32}; }
  [[nodiscard]] TensorValues<double> doubles(const Tensor& tensor) const {
    return {tensors_, tensor.index(), LENS_F64};
  }

  // The elements of its own dtype, seen as a type whose size divides theirs.
  template <class Word>
  [[nodiscard]] TensorValues<Word> raw(const Tensor& tensor) const {
    return {tensors_, tensor.index(), tensor.dtype()};
  }

 private:
  const lens_tensors* tensors_;
};

}  // namespace lens
