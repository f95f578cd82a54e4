#include "lib/torch/numpy.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <numeric>

#include <lens/sdk/dtype.hpp>

#include "lib/pickle/bytes.hpp"

namespace torch::numpy {
namespace {

using pickle::Kind;
using pickle::Node;

struct Code {
  std::string_view text;
  lens_dtype dtype;
};

constexpr auto codes = std::to_array<Code>({{"f2", LENS_F16},
                                            {"f4", LENS_F32},
                                            {"f8", LENS_F64},
                                            {"i1", LENS_I8},
                                            {"i2", LENS_I16},
                                            {"i4", LENS_I32},
                                            {"i8", LENS_I64},
                                            {"u1", LENS_U8},
                                            {"u2", LENS_U16},
                                            {"u4", LENS_U32},
                                            {"u8", LENS_U64},
                                            {"b1", LENS_BOOL},
                                            {"c8", LENS_C64},
                                            {"c16", LENS_C128}});

std::string_view numpy_name(const Node& object) {
  return object.callable().path().starts_with("numpy.") ? object.callable().name() : std::string_view();
}

std::optional<Array> pickled_array(const Node& node) {
  const std::string_view name = numpy_name(node);
  // JAX hands NumPy's function, its arguments and the state to a function of its own.
  const Node& function = node.arguments()[0];
  const bool is_handed_on = function.name() == "_reconstruct" && function.path().starts_with("numpy.") &&
                            node.arguments()[2].items().size() == 5;
  if (name == "_reconstruct" || name == "_mareconstruct" || is_handed_on) {
    const Node& state = is_handed_on ? node.arguments()[2] : node.state();
    return Array{state[2], state[1], state[4], state[3].is_true(), Node::none()};
  }
  if (name != "_frombuffer") return std::nullopt;
  const Node& arguments = node.arguments();
  return Array{arguments[1], arguments[2], arguments[0], arguments[3].text() == "F", arguments[4]};
}

}  // namespace

// Older versions of scikit-learn had a copy of joblib in a package of their own.
bool is_joblib_wrapper(const Node& node) {
  return node.callable().path().ends_with("joblib.numpy_pickle.NumpyArrayWrapper");
}

std::optional<lens_dtype> dtype_of_code(std::string_view code) {
  const auto found = std::ranges::find(codes, code, &Code::text);
  return found == codes.end() ? std::nullopt : std::optional(found->dtype);
}

std::optional<Array> Array::of(const Node& node) {
  if (!is_joblib_wrapper(node)) return pickled_array(node);
  const Node& data = node.items().empty() ? Node::none() : *node.items().back();
  if (auto objects = pickled_array(data)) return objects;
  return Array{node.attribute("dtype"), node.attribute("shape"), data, node.attribute("order").text() == "F",
               Node::none()};
}

bool Array::may_hold_numbers() const {
  const std::string_view code = dtype.arguments()[0].text();
  const bool is_text_or_date = !code.empty() && std::string_view("OSUMm").find(code.front()) != std::string_view::npos;
  return !is_text_or_date && !data.is(Kind::list);
}

Shape Array::read_shape() const {
  Shape stored = torch::read_shape(shape);
  if (axis_order.is(Kind::none)) return stored;
  // With an axis order, the shape is given as it lies in memory.
  const Shape order = torch::read_shape(axis_order);
  Shape axes(stored.size());
  std::iota(axes.begin(), axes.end(), 0);
  if (!std::ranges::is_permutation(order, axes)) throw lens::damaged("its axis order does not fit its shape");
  for (std::size_t i = 0; i < order.size(); ++i) axes[i] = stored[order[i]];
  return axes;
}

Shape Array::read_strides() const {
  Shape strides = dense_strides(torch::read_shape(shape), is_fortran);
  if (axis_order.is(Kind::none)) return strides;
  Shape ordered;
  for (const std::uint64_t axis : torch::read_shape(axis_order)) {
    if (axis >= strides.size()) throw lens::damaged("its axis order does not fit its shape");
    ordered.push_back(strides[axis]);
  }
  return ordered;
}

std::optional<Dtype> find_dtype(const Node& node) {
  // The types of ml_dtypes are given by class, and have torch's names.
  const Node& type = node.arguments()[0];
  const ElementType* named = type_named(type.name());
  const auto dtype = named != nullptr && named->label.empty() ? named->dtype : dtype_of_code(type.text());
  return dtype ? std::optional(Dtype{*dtype, node.state()[1].text() == ">"}) : std::nullopt;
}

Dtype read_dtype(const Node& node) {
  if (const auto dtype = find_dtype(node)) return *dtype;
  const Node& type = node.arguments()[0];
  throw lens::unsupported(fmt::format("its NumPy dtype '{}{}' is not supported", type.text(), type.path()));
}

std::optional<double> scalar_value(const Node& node) {
  if (numpy_name(node) != "scalar") return std::nullopt;
  const auto type = find_dtype(node.arguments()[0]);
  const auto stored = pickle::Bytes::of(node.arguments()[1]);
  const auto bytes = stored && stored->stored_bytes() <= 2 * sizeof(double) ? stored->loaded() : std::nullopt;
  if (!type || type->is_big_endian || !bytes || bytes->size() != lens::traits(type->dtype).bytes) return std::nullopt;
  constexpr auto read = std::to_array<lens_dtype>({LENS_F16, LENS_BF16, LENS_F32, LENS_F64, LENS_I32, LENS_I64});
  return std::ranges::count(read, type->dtype) > 0 ? std::optional(value_at(*bytes, type->dtype, 0)) : std::nullopt;
}

}  // namespace torch::numpy
