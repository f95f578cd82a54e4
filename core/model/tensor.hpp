#pragma once

#include <array>
#include <memory>
#include <tuple>

#include <lens/sdk/dtype.hpp>
#include <lens/vocabulary/tags.hpp>

#include "model/label.hpp"
#include "model/metric_table.hpp"
#include "support/basics.hpp"
#include "support/rare.hpp"

namespace lens::core {

inline constexpr std::array<std::string_view, 10> bucket_names{
    bucket::kernel,  bucket::bias,   bucket::norm_scale,  bucket::norm_shift, bucket::embedding,
    bucket::adapter, bucket::buffer, bucket::quant_scale, bucket::optimizer,  bucket::other};
inline constexpr std::array<std::string_view, 9> component_names{
    component::attention, component::mlp,       component::expert, component::router, component::conv,
    component::norm,      component::embedding, component::head,   component::other};

inline constexpr std::size_t no_tensor = SIZE_MAX;

// The model only points to what reads it.
class Storage;
struct Plugin;

// See `lens_layout`.
struct Layout {
  std::uint64_t offset = 0;
  Shape strides = {};  // empty for dense row-major

  auto operator<=>(const Layout&) const = default;
};

struct Piece {
  Storage* storage;
  Layout layout = {};
  Shape origin = {};  // both empty for the whole tensor
  Shape extent = {};

  auto operator<=>(const Piece&) const = default;
};

// The same values, stored once more. See `lens_slice.copy`.
struct Copy {
  lens_dtype dtype;
  std::vector<Piece> pieces;
};

// How a format helps to produce a tensor's values. See `lens_encoding` and `lens_tensor.read`.
struct Callbacks {
  const Plugin* format;
  lens_encoding encoding;
  decltype(lens_tensor::read) read;
  void* read_context;
};

// How a tensor that is not stored comes from others: as a view of one, or as a quantized weight from its parts.
struct Derivation {
  std::vector<std::size_t> inputs;
  Layout view = {};  // of its one input, with the offset in elements
  const Plugin* scheme = nullptr;
  decltype(lens_weight::decode) decode = nullptr;
  void* context = nullptr;
  bool is_scattered = false;
};

// See `lens_histogram`.
struct Histogram {
  std::string title;
  bool is_logarithmic;
  double first;
  double step;
  std::vector<std::uint64_t> counts;
  std::uint64_t below;
  std::uint64_t above;

  auto fields() { return std::tie(title, is_logarithmic, first, step, counts, below, above); }
};

enum class TensorState : std::uint8_t {
  stored,       // there, but not read
  read,         // by this run
  placeholder,  // saved without data
  lost,         // a finding says why
  undecodable,  // an `unread-tensor` finding says why
  unavailable,  // reading failed, which says nothing about the checkpoint
};

// A checkpoint may have two million, so its size counts. Its labels belong to the checkpoint.
struct Tensor {
  std::string name;
  Label dtype_name = {};
  lens_dtype dtype = 0;
  TensorState state = TensorState::stored;
  bool included = true;
  bool excluded = false;
  bool selected = true;
  std::size_t alias_of = no_tensor;
  Shape shape = {};
  std::uint64_t element_count = 0;
  std::vector<Piece> pieces = {};
  Rare<std::vector<Copy>> copies = {};
  std::shared_ptr<const Callbacks> callbacks = {};
  std::shared_ptr<const Derivation> derivation = {};
  Rare<std::string> note = {};      // why it is undecodable, or the file that it was lost with
  std::size_t part_of = no_tensor;  // a quantized weight

  Label scheme = {};
  Label bucket = Label(&bucket_names.back());
  Label component = Label(&component_names.back());
  Label role = {};
  Label tags = {};
  std::uint64_t layer = unknown;

  Label format = {};               // of the file that holds it
  std::uint32_t prefix_bytes = 0;  // see `lens_member.prefix`
  bool is_side = false;            // see LENS_MEMBER_SIDE
  bool in_global = false;
  bool is_proven = false;         // unchanged, by a checksum or a hash
  MetricTable::Row metrics = {};  // empty unless it was read. They are set through the checkpoint
  Rare<std::string> hash = {};    // of its content, if an analyzer gave one
  Rare<std::vector<Histogram>> histograms = {};

  [[nodiscard]] bool is_alias() const { return alias_of != no_tensor; }
  [[nodiscard]] bool is_view() const { return derivation && derivation->scheme == nullptr; }
  [[nodiscard]] bool is_decoded() const { return derivation && derivation->scheme != nullptr; }
  [[nodiscard]] bool is_readable() const { return state == TensorState::stored || state == TensorState::read; }
  [[nodiscard]] bool is_floating() const { return is_dtype(dtype) && traits(dtype).kind == Kind::floating; }
  [[nodiscard]] bool is_encoded() const { return callbacks && callbacks->encoding.decode != nullptr; }
  [[nodiscard]] bool is_computed() const { return callbacks && callbacks->read != nullptr; }

  [[nodiscard]] std::string why_undecodable() const {
    return note->empty() ? fmt::format("no plugin decodes {}", dtype_name) : *note;
  }

  // A copy as a tensor of its own.
  [[nodiscard]] Tensor stored_in(const Copy& copy) const {
    return {.name = name,
            .dtype = copy.dtype,
            .state = state,
            .shape = shape,
            .element_count = element_count,
            .pieces = copy.pieces};
  }

  // Of all that reading it reads, which includes its copies.
  [[nodiscard]] Few<Storage*> storages() const {
    Few<Storage*> all;
    for (const Piece& piece : pieces) all.push_back(piece.storage);
    for (const Copy& copy : *copies) {
      for (const Piece& piece : copy.pieces) all.push_back(piece.storage);
    }
    return all;
  }

  [[nodiscard]] std::string_view scheme_or_packed_type() const { return values_per_unit() > 1 ? dtype_name : scheme; }

  // A unit is what strides count: an element, or a block of an encoding.
  [[nodiscard]] std::uint64_t values_per_unit() const {
    return is_encoded() ? callbacks->encoding.values_per_block : 1;
  }
  [[nodiscard]] std::uint64_t unit_bytes() const {
    return is_encoded() ? callbacks->encoding.bytes_per_block : is_dtype(dtype) ? traits(dtype).bytes : 0;
  }
  [[nodiscard]] Shape unit_shape() const {
    return values_per_unit() == 1 ? shape : Shape{divide_up(element_count, values_per_unit())};
  }
  [[nodiscard]] std::uint64_t stored_bytes() const {
    return (is_encoded() ? divide_up(element_count, values_per_unit()) : element_count) * unit_bytes();
  }
};

}  // namespace lens::core
