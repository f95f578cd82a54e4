#include "lib/ndarray/arrays.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "lib/pth/payloads.hpp"
#include "lib/torch/opaque.hpp"
#include "lib/torch/view.hpp"

namespace ndarray {
namespace {

constexpr std::uint64_t max_name_bytes = 128 << 20;
constexpr std::uint64_t bytes_beside_a_name = 64;
// Each is a tensor, and a small file can have very many. A tree of scikit-learn has 8.
constexpr std::uint64_t max_fields_in_all = 900'000;
// The host reads whole records for a block of values.
constexpr std::uint64_t max_packed_bytes_per_value = 256;

const char* reason_to_leave_out(Content content) {
  switch (content) {
    case Content::text: return "an array of text";
    case Content::dates: return "an array of dates or durations";
    case Content::objects: return "an array of Python objects or strings, with no array among them";
    default: return nullptr;
  }
}

// NumPy saves a bytes object or a text as an array of one long string. Unlike a table of labels, that may be a model.
bool is_opaque(const std::string& name, const Array& array, const lens::Storage& storage) {
  if (array.dtype.fields.size() != 1 || array.dtype.fields[0].content != Content::text) return false;
  if (array.bytes() == 0 || array.dtype.bytes < torch::min_named_model_bytes) return false;
  std::string start = storage.source.read(storage.offset_bytes + array.offset_bytes,
                                          std::min<std::uint64_t>(array.dtype.bytes, torch::sample_bytes));
  // Shorter strings are padded with zeros.
  const bool is_padded = array.bytes() > array.dtype.bytes && start.size() == array.dtype.bytes;
  if (is_padded) start.resize(start.find_last_not_of('\0') + 1);
  return torch::Opaque{name, torch::topic_of(name), is_padded ? start.size() : array.dtype.bytes, start}
      .could_hold_weights();
}

std::string why_unknown(const Field& field) {
  if (!field.code.starts_with('V') && !field.code.starts_with('W')) {
    return fmt::format("its NumPy dtype '{}' is not supported", field.code);
  }
  return fmt::format(
      "its NumPy dtype '{}' is opaque bytes. NumPy saves most of ml_dtypes' types so, without their names. Save it as "
      "safetensors, or cast it first",
      field.code);
}

// For records whose size is no multiple of the field's, which strides cannot describe.
lens::Encoding field_of_packed_records(const Array& array, const Field& field) {
  const lens::DtypeTraits& traits = lens::traits(field.dtype);
  const std::uint64_t values = torch::element_count(field.shape);
  const std::uint64_t record_bytes = array.dtype.bytes;
  if (!torch::is_row_major(array.shape, array.stride_elements, 1) ||
      !torch::is_row_major(field.shape, field.stride_bytes, traits.bytes) || record_bytes > (1 << 20) ||
      record_bytes / values > max_packed_bytes_per_value) {
    throw lens::unsupported(
        "it is a field of unaligned records that are in Fortran order, nested in arrays or above the limit of 256 "
        "bytes for each of its values. Save them with align=True");
  }
  const std::size_t word = field.is_big_endian ? traits.bytes / (traits.kind == lens::Kind::complex ? 2 : 1) : 0;
  const auto decode = [record_bytes, word, offset = field.offset_bytes, bytes = values * traits.bytes](
                          const void* records, std::size_t count, std::uint64_t /*first*/, void* out) {
    auto* to = static_cast<char*>(out);
    for (std::size_t i = 0; i < count; ++i) {
      std::memcpy(to + i * bytes, static_cast<const char*>(records) + i * record_bytes + offset, bytes);
    }
    for (std::size_t at = 0; word > 1 && at < count * bytes; at += word) std::reverse(to + at, to + at + word);
  };
  return {static_cast<std::uint32_t>(values), static_cast<std::uint32_t>(record_bytes), decode};
}

}  // namespace

std::uint64_t Array::bytes() const { return lens::checked_multiply(torch::element_count(shape), dtype.bytes); }

void NameLimit::count(std::string_view name) {
  bytes_ += name.size() + bytes_beside_a_name;
  if (bytes_ <= max_name_bytes) return;
  throw lens::unsupported("the arrays' names are above the limit of 128 MiB. Save them in several files.");
}

void Arrays::add(const std::string& name, const Array& array, Region& region) {
  const bool has_objects = array.dtype.has_objects();
  const bool is_lost =
      !has_objects && lens::checked_add(array.offset_bytes, array.bytes()) > region.storage.length_bytes;
  for (const Field& field : array.dtype.fields) {
    lens::TensorSpec spec{field.name.empty() ? name : name + "." + field.name, field.dtype, array.shape};
    name_limit_.count(spec.name);
    if (!field.name.empty() && ++field_count_ > max_fields_in_all) {
      throw lens::unsupported(
          "its records have more fields in all than the limit of 900,000. Save them in several files.");
    }
    if (!is_lost && is_opaque(spec.name, array, region.storage)) {
      list(pth::unread_bytes(spec.name, array.bytes()));
      continue;
    }
    if (const char* reason = reason_to_leave_out(field.content)) {
      catalog_.add_left_out(spec.name, reason);
      continue;
    }
    spec.shape.insert(spec.shape.end(), field.shape.begin(), field.shape.end());
    if (field.dtype == 0) spec.dtype_name = field.code;
    try {
      if (is_lost) {
        spec.state = LENS_TENSOR_LOST;
      } else if (has_objects && field.content != Content::unknown) {
        throw lens::unsupported("its records hold Python objects too, so its numbers are pickled one by one");
      } else {
        place(spec, array, field, region);
      }
    } catch (const lens::Error& error) {
      if (error.status() != LENS_UNSUPPORTED) throw;
      spec.state = LENS_TENSOR_UNDECODABLE;
      spec.note = error.what();
    }
    list(std::move(spec));
  }
}

void Arrays::place(lens::TensorSpec& spec, const Array& array, const Field& field, Region& region) {
  if (field.content == Content::unknown) throw lens::unsupported(why_unknown(field));
  if (field.code == "V2") catalog_.add_fact("opaque_dtype", R"("V2 is taken for ml_dtypes' bfloat16")");
  if (torch::element_count(spec.shape) == 0) return;

  lens::Shape strides;
  for (const std::uint64_t stride : array.stride_elements) strides.push_back(stride * array.dtype.bytes);
  strides.insert(strides.end(), field.stride_bytes.begin(), field.stride_bytes.end());
  const std::uint64_t width = lens::traits(field.dtype).bytes;
  bool is_aligned = true;
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    is_aligned = is_aligned && (spec.shape[axis] == 1 || strides[axis] % width == 0);
    strides[axis] /= width;
  }
  if (is_aligned) {
    spec.pieces = {{storage_of(region, field.is_big_endian), {array.offset_bytes + field.offset_bytes, strides}}};
  } else {
    spec.encoding = field_of_packed_records(array, field);
    spec.pieces = {{storage_of(region, false), {array.offset_bytes}}};
  }
}

lens::StorageId Arrays::storage_of(Region& region, bool is_big_endian) {
  std::optional<lens::StorageId>& id = region.ids[is_big_endian ? 1 : 0];
  if (!id) {
    lens::Storage storage = region.storage;
    if (is_big_endian) storage.flags |= LENS_STORAGE_BIG_ENDIAN;
    id = catalog_.add(storage);
  }
  return *id;
}

void Arrays::add_lost(const std::string& name, const lens::Shape& shape) {
  list({.name = name, .shape = shape, .state = LENS_TENSOR_LOST});
}

void Arrays::add_unread(const std::string& name, const std::string& reason) {
  list({.name = name, .state = LENS_TENSOR_UNDECODABLE, .note = reason});
}

void Arrays::list(lens::TensorSpec spec) {
  if (const auto [entry, is_new] = uses_of_name_.emplace(spec.name, 1); !is_new) {
    auto& [taken, uses] = *entry;
    do spec.name = fmt::format("{}#{}", taken, ++uses);
    while (!uses_of_name_.emplace(spec.name, 1).second);
  }
  catalog_.add(spec);
  if (spec.state == LENS_TENSOR_LOST) names_.lost.push_back(spec.name);
  names_.all.push_back(std::move(spec.name));
}

}  // namespace ndarray
