#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "lib/pth/encodings.hpp"
#include "lib/pth/lazy.hpp"

namespace pth {
namespace {

using pickle::Node;
using torch::Shape;

constexpr std::uint64_t max_values = 1U << 26;
constexpr std::uint64_t max_dense_elements = std::uint64_t{1} << 34;

// A run of stored values that lie side by side in the dense tensor too.
struct Run {
  std::uint64_t position;  // of its first element in the dense tensor
  std::uint64_t value;     // and among the stored values
  auto operator<=>(const Run&) const = default;
};

struct Scattered {
  std::vector<Run> runs;
  std::uint64_t run_length;
  std::string values;
};

void require(bool condition) {
  if (!condition) throw lens::damaged("its sparse indices do not fit its shape and values");
}

std::uint64_t product(const Shape& shape, std::size_t begin, std::size_t end) {
  return torch::element_count(Shape(shape.data() + begin, shape.data() + end));
}

bool ends_alike(const Shape& a, const Shape& b, std::size_t axes) {
  return a.size() >= axes && b.size() >= axes &&
         std::equal(a.rbegin(), a.rbegin() + static_cast<std::ptrdiff_t>(axes), b.rbegin());
}

class Indices {
 public:
  explicit Indices(const StoredView& stored) : elements_(stored.load()), dtype_(stored.view.type->dtype) {}

  [[nodiscard]] std::uint64_t below(std::uint64_t limit, std::size_t at) const {
    const double index = torch::value_at(elements_, dtype_, at);
    require(index >= 0 && index < static_cast<double>(limit));
    return static_cast<std::uint64_t>(index);
  }

 private:
  std::string elements_;
  lens_dtype dtype_;
};

// Indices are [sparse axes, entries], and values [entries, dense axes...].
Scattered load_coordinates(const Shape& shape, const StoredView& coordinates, const StoredView& values) {
  require(coordinates.view.shape.size() == 2 && coordinates.view.shape[0] <= shape.size());
  const std::size_t axes = coordinates.view.shape[0];
  const std::uint64_t entries = coordinates.view.shape[1];
  require(values.view.shape.size() == 1 + shape.size() - axes && values.view.shape[0] == entries &&
          ends_alike(shape, values.view.shape, shape.size() - axes));

  const Indices indices(coordinates);
  Scattered result{std::vector<Run>(entries), product(shape, axes, shape.size()), values.load()};
  for (std::uint64_t entry = 0; entry < entries; ++entry) {
    std::uint64_t position = 0;
    for (std::size_t axis = 0; axis < axes; ++axis) {
      position = position * shape[axis] + indices.below(shape[axis], axis * entries + entry);
    }
    result.runs[entry] = {position * result.run_length, entry * result.run_length};
  }
  return result;
}

struct Compressed {
  StoredView starts;  // [batch axes..., lines + 1]
  StoredView others;  // [batch axes..., entries]
  bool by_row;
  bool has_blocks;  // the values are then [batch axes..., entries, height, width, dense axes...]
};

Scattered load_compressed(const Shape& shape, const Compressed& layout, const StoredView& values) {
  const Shape& stored = values.view.shape;
  require(!layout.others.view.shape.empty() && layout.others.view.shape.size() < shape.size());
  const std::size_t axis = layout.others.view.shape.size() - 1;
  require(stored.size() == shape.size() - 1 + (layout.has_blocks ? 2 : 0));
  const std::uint64_t height = layout.has_blocks ? stored[axis + 1] : 1;
  const std::uint64_t width = layout.has_blocks ? stored[axis + 2] : 1;
  require(height > 0 && width > 0 && shape[axis] % height == 0 && shape[axis + 1] % width == 0);
  const std::uint64_t batches = product(shape, 0, axis);
  const std::uint64_t entries = stored[axis];
  const std::uint64_t lines = layout.by_row ? shape[axis] / height : shape[axis + 1] / width;
  const std::uint64_t places = layout.by_row ? shape[axis + 1] / width : shape[axis] / height;
  require(product(stored, 0, axis) == batches && ends_alike(shape, stored, shape.size() - axis - 2) &&
          layout.starts.count() == batches * (lines + 1) && layout.others.count() == product(stored, 0, axis + 1));

  const Indices starts(layout.starts);
  const Indices others(layout.others);
  const std::uint64_t cell = product(shape, axis + 2, shape.size());
  Scattered result{{}, width * cell, values.load()};
  for (std::uint64_t batch = 0; batch < batches; ++batch) {
    std::uint64_t entry = starts.below(1, batch * (lines + 1));
    for (std::uint64_t line = 0; line < lines; ++line) {
      const std::uint64_t end = starts.below(entries + 1, batch * (lines + 1) + line + 1);
      for (require(end >= entry); entry < end; ++entry) {
        const std::uint64_t place = others.below(places, batch * entries + entry);
        const std::uint64_t top = batch * shape[axis] + (layout.by_row ? line : place) * height;
        const std::uint64_t left = (layout.by_row ? place : line) * width;
        for (std::uint64_t row = 0; row < height; ++row) {
          result.runs.push_back({((top + row) * shape[axis + 1] + left) * cell,
                                 ((batch * entries + entry) * height + row) * result.run_length});
        }
      }
    }
    require(entry == entries);
  }
  return result;
}

// The nearest F16 or BF16, with ties to even. Positive patterns ascend with their values, up to infinity.
std::uint16_t nearest_pattern(lens_dtype dtype, double value) {
  const unsigned infinity = dtype == LENS_F16 ? 0x7C00 : 0x7F80;
  if (std::isnan(value)) return 0x7FFF;
  const auto at = [&](unsigned bits) { return double{lens::pattern_value(dtype, static_cast<std::uint16_t>(bits))}; };
  unsigned bits = 0;
  for (unsigned step = 0x4000; step > 0; step /= 2) {
    if (bits + step < infinity && at(bits + step) <= std::abs(value)) bits += step;
  }
  const double gap = bits + 1 == infinity ? at(bits) - at(bits - 1) : at(bits + 1) - at(bits);
  const double excess = std::abs(value) - at(bits);
  if (excess > gap / 2 || (excess == gap / 2 && bits % 2 == 1)) ++bits;
  return static_cast<std::uint16_t>(bits | (std::signbit(value) ? 0x8000U : 0U));
}

template <class Value, class Add = std::plus<>>
void add_as(char* total, const char* term, std::size_t bytes, Add add = {}) {
  for (std::size_t at = 0; at < bytes; at += sizeof(Value)) {
    Value a{};
    Value b{};
    std::memcpy(&a, total + at, sizeof a);
    std::memcpy(&b, term + at, sizeof b);
    a = static_cast<Value>(add(a, b));
    std::memcpy(total + at, &a, sizeof a);
  }
}

void add_elements(lens_dtype dtype, char* total, const char* term, std::size_t bytes) {
  switch (dtype) {
    case LENS_F32:
    case LENS_C64: return add_as<float>(total, term, bytes);
    case LENS_F64:
    case LENS_C128: return add_as<double>(total, term, bytes);
    case LENS_BOOL: return add_as<std::uint8_t>(total, term, bytes, std::logical_or());
    case LENS_I8:
    case LENS_U8: return add_as<std::uint8_t>(total, term, bytes);
    case LENS_I16: return add_as<std::uint16_t>(total, term, bytes);
    case LENS_I32: return add_as<std::uint32_t>(total, term, bytes);
    case LENS_I64: return add_as<std::uint64_t>(total, term, bytes);
    case LENS_F16:
    case LENS_BF16:
      return add_as<std::uint16_t>(total, term, bytes, [dtype](std::uint16_t a, std::uint16_t b) {
        return nearest_pattern(dtype, double{lens::pattern_value(dtype, a)} + lens::pattern_value(dtype, b));
      });
    default: throw lens::unsupported("it is sparse with repeated indices, in a dtype that torch cannot add");
  }
}

// Sorts the runs. Values under one index add up.
Scattered coalesced(Scattered sparse, lens_dtype dtype) {
  const std::size_t width = lens::traits(dtype).bytes;
  if (!std::ranges::is_sorted(sparse.runs)) std::ranges::sort(sparse.runs);
  std::size_t kept = 0;
  for (const Run& run : sparse.runs) {
    if (kept > 0 && sparse.runs[kept - 1].position == run.position) {
      add_elements(dtype, &sparse.values[sparse.runs[kept - 1].value * width], &sparse.values[run.value * width],
                   sparse.run_length * width);
    } else {
      sparse.runs[kept++] = run;
    }
  }
  sparse.runs.resize(kept);
  return sparse;
}

void write_dense(const Scattered& sparse, std::size_t width, std::uint64_t first, std::size_t count, char* out) {
  std::memset(out, 0, count * width);
  auto run =
      std::ranges::partition_point(sparse.runs, [&](const Run& r) { return r.position + sparse.run_length <= first; });
  for (; run != sparse.runs.end() && run->position < first + count; ++run) {
    const std::uint64_t begin = std::max(run->position, first);
    const std::uint64_t end = std::min(run->position + sparse.run_length, first + count);
    sparse.values.copy(out + (begin - first) * width, (end - begin) * width,
                       (run->value + begin - run->position) * width);
  }
}

}  // namespace

void describe_sparse(lens::TensorSpec& spec, const Node& arguments, const Bind& bind) {
  const std::string_view layout = arguments[0].arguments()[0].text();
  const bool is_coordinates = layout == "torch.sparse_coo";
  const bool by_row = layout == "torch.sparse_csr" || layout == "torch.sparse_bsr";
  const bool has_blocks = layout == "torch.sparse_bsr" || layout == "torch.sparse_bsc";
  if (!is_coordinates && !by_row && !has_blocks && layout != "torch.sparse_csc") {
    throw lens::unsupported(fmt::format("its sparse layout '{}' is unknown", layout));
  }
  const Node& data = arguments[1];
  spec.shape = torch::read_shape(data[is_coordinates ? 2 : 3]);
  std::vector<StoredView> parts;
  for (std::size_t i = 0; i < (is_coordinates ? 2 : 3); ++i) parts.push_back(bind(data[i]));
  for (const StoredView& part : parts) part.check_loadable();
  const std::uint64_t elements = torch::element_count(spec.shape);
  if (parts.back().count() > max_values || elements > max_dense_elements) {
    throw lens::unsupported("it is sparse, and above the limit of 2^26 stored values or 2^34 elements");
  }

  const lens_dtype dtype = spec.dtype = parts.back().view.type->dtype;
  auto lazy = std::make_shared<Lazy<Scattered>>(elements, [=, shape = spec.shape] {
    return coalesced(is_coordinates ? load_coordinates(shape, parts[0], parts[1])
                                    : load_compressed(shape, {parts[0], parts[1], by_row, has_blocks}, parts[2]),
                     dtype);
  });
  spec.read = [lazy, dtype](std::uint64_t first, std::size_t count, void* out) {
    if (count > 0) write_dense(*lazy->get_for(count), lens::traits(dtype).bytes, first, count, static_cast<char*>(out));
  };
}

}  // namespace pth
