// What the recognisers share: gathering a layer's tensors, and checking them before a decoder is offered.
#pragma once

#include <stdexcept>

#include "decoder.hpp"

namespace lens::integer {

// Says why a weight is listed without a decoder.
struct Refusal : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// A stored tensor that has become a part of a weight.
struct Taken : Tensor {
  Part part;
};

// Axes before the last count as rows.
struct Matrix {
  std::uint64_t rows;
  std::uint64_t columns;
};

// "qweight is I32 [16, 64]"
std::string description(const Tensor& tensor);
std::string scheme_name(unsigned bits);

// Each of these throws a Refusal unless the tensor is as asked.
Matrix matrix_of(const Tensor& tensor);
void require(const Tensor& tensor, lens_dtype dtype, const std::vector<std::uint64_t>& shape);
Part floats_of(const std::optional<Taken>& tensor, std::string_view what);

// The length of the groups that split `length` into `count`, of which the last may be short. It is one of the declared
// lengths or, if there are none, the power of two that splits it evenly. Throws a Refusal if that leaves it open.
std::uint64_t group_length(std::uint64_t length, std::uint64_t count, std::span<const std::uint64_t> declared);

// A weight in the making. Until it is told otherwise, it has the shape of its codes.
class Candidate {
 public:
  Candidate(Survey& checkpoint, const Tensor& codes, std::string scheme);

  [[nodiscard]] const Tensor& codes() const { return codes_; }
  [[nodiscard]] std::string_view prefix() const;
  WeightSpec& weight() { return weight_; }

  Taken take(const Tensor& tensor, const char* tags);
  std::optional<Taken> take(std::string_view leaf, const char* tags);
  // The same, with the tag that suits its size.
  std::optional<Taken> take_scales(std::string_view leaf);

  // Says that the quantizer changed the weight on purpose: in a tag of the codes for `lens quant`, in a note for
  // people.
  void declare(const char* tag, const char* note);

  // Adds the weight to the checkpoint: with what `make_decoder` returns, or with the reason for its Refusal.
  void add(const std::function<WeightSpec::Decode()>& make_decoder);
  // Throws a Refusal if the layout is past a limit.
  WeightSpec::Decode decoder_of(const Layout& layout, const std::shared_ptr<BandCache>& cache = nullptr);
  void add_layout(const std::function<Layout()>& find_layout, const std::shared_ptr<BandCache>& cache = nullptr);

 private:
  Survey& checkpoint_;
  Tensor codes_;
  WeightSpec weight_;
};

}  // namespace lens::integer
