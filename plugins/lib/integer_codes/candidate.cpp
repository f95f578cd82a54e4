#include "candidate.hpp"

#include <fmt/core.h>

#include "lib/quantization/decoding.hpp"
#include "lib/quantization/parts.hpp"

namespace lens::integer {

using namespace quantization;

std::string description(const Tensor& tensor) {
  if (tensor.dtype_name().empty()) return fmt::format("{} is lost", leaf_of(tensor.name()));
  return fmt::format("{} is {} {}", leaf_of(tensor.name()), tensor.dtype_name(), bracketed(tensor.shape()));
}

std::string scheme_name(unsigned bits) { return fmt::format("int{}", bits); }

Matrix matrix_of(const Tensor& tensor) {
  if (tensor.rank() < 2 || tensor.element_count() == 0) {
    throw Refusal(description(tensor) + ", where a matrix is expected");
  }
  return {tensor.element_count() / tensor.row_length(), tensor.row_length()};
}

void require(const Tensor& tensor, lens_dtype dtype, const std::vector<std::uint64_t>& shape) {
  if (tensor.dtype() == dtype && std::equal(shape.begin(), shape.end(), tensor.shape().begin(), tensor.shape().end())) {
    return;
  }
  throw Refusal(fmt::format("{}, where {} {} is expected", description(tensor), traits(dtype).name, bracketed(shape)));
}

Part floats_of(const std::optional<Taken>& tensor, std::string_view what) {
  if (!tensor) throw Refusal(fmt::format("it has no {}", what));
  if (!is_float(tensor->dtype()) || tensor->element_count() == 0) {
    throw Refusal(description(*tensor) + ", where floating-point values are expected");
  }
  return tensor->part;
}

std::uint64_t group_length(std::uint64_t length, std::uint64_t count, std::span<const std::uint64_t> declared) {
  if (count == 1) return length;
  if (declared.empty()) {
    if (length % count == 0 && std::has_single_bit(length / count)) return length / count;
    throw Refusal(fmt::format("{} values share {} scales, and no config gives the size of a group", length, count));
  }
  std::uint64_t found = 0;
  for (const std::uint64_t size : declared) {
    if (size == 0 || size == found || divide_up(length, size) != count) continue;
    if (found != 0) throw Refusal(fmt::format("the config's groups of {} and of {} both fit its scales", found, size));
    found = size;
  }
  if (found != 0) return found;
  throw Refusal(fmt::format("{} values share {} scales, which fits no group size in the config", length, count));
}

Candidate::Candidate(Survey& checkpoint, const Tensor& codes, std::string scheme)
    : checkpoint_(checkpoint),
      codes_(codes),
      weight_{.name = std::string(prefix_of(codes.name())) + "weight",
              .scheme = std::move(scheme),
              .shape = {codes.shape().begin(), codes.shape().end()},
              .parts = {{codes.index()}},
              .flags = LENS_WEIGHT_PACKED} {}

std::string_view Candidate::prefix() const { return prefix_of(codes_.name()); }

Taken Candidate::take(const Tensor& tensor, const char* tags) {
  weight_.parts.push_back({tensor.index(), tags});
  return {tensor, {weight_.parts.size() - 1, tensor.dtype()}};
}

std::optional<Taken> Candidate::take(std::string_view leaf, const char* tags) {
  const std::optional<Tensor> tensor = sibling(checkpoint_, prefix(), leaf);
  return tensor ? std::optional(take(*tensor, tags)) : std::nullopt;
}

std::optional<Taken> Candidate::take_scales(std::string_view leaf) {
  const std::optional<Tensor> scales = sibling(checkpoint_, prefix(), leaf);
  return take(leaf, scales && scales->element_count() == 1 ? tag::tensor_scale : tag::block_scale);
}

void Candidate::declare(const char* tag, const char* note) {
  std::string& tags = weight_.parts.front().tags;
  (tags += tags.empty() ? "" : " ") += tag;
  weight_.note = note;
}

void Candidate::add(const std::function<WeightSpec::Decode()>& make_decoder) {
  try {
    weight_.decode = make_decoder();
  } catch (const Refusal& refusal) {
    weight_.note = refusal.what();
  }
  add_companions(checkpoint_, prefix(), weight_);
  checkpoint_.add(weight_);
}

WeightSpec::Decode Candidate::decoder_of(const Layout& layout, const std::shared_ptr<BandCache>& cache) {
  if (layout.columns > max_columns) {
    throw Refusal(fmt::format("its rows have {} values, and the limit is {}", layout.columns, max_columns));
  }
  if (layout.are_scales_transposed) weight_.flags |= LENS_WEIGHT_SCATTERED;
  return decoder(layout, weight_, cache);
}

void Candidate::add_layout(const std::function<Layout()>& find_layout, const std::shared_ptr<BandCache>& cache) {
  add([&] { return decoder_of(find_layout(), cache); });
}

}  // namespace lens::integer
