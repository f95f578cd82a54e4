#include "formats/dcp/steps.hpp"

#include <fmt/core.h>

#include <lens/text.hpp>

#include "formats/dcp/ends.hpp"
#include "lib/torch/item.hpp"
#include "lib/torch/view.hpp"

namespace dcp {
namespace {

std::string spelled(const torch::ElementType& type, const lens::Shape& shape) {
  return fmt::format("{} {}", type.name, lens::bracketed(shape));
}

// The item's strides on the chunk's axes, or nothing if their shapes differ in more than axes of length 1.
// Megatron adds such axes for layers and experts.
std::optional<lens::Shape> strides_for(const lens::Shape& extent, const torch::Item& item) {
  lens::Shape strides(extent.size(), 1);
  std::size_t theirs = 0;
  const auto skip_ones = [&] {
    while (theirs < item.shape.size() && item.shape[theirs] == 1) ++theirs;
  };
  for (std::size_t axis = 0; axis < extent.size(); ++axis) {
    if (extent[axis] == 1) continue;
    skip_ones();
    if (theirs == item.shape.size() || item.shape[theirs] != extent[axis]) return std::nullopt;
    strides[axis] = item.layout.stride_elements.at(theirs++);
  }
  skip_ones();
  return theirs == item.shape.size() ? std::optional(strides) : std::nullopt;
}

bool is_row_major(const lens::Shape& extent, const lens::Shape& strides) {
  std::uint64_t expected = 1;
  for (std::size_t axis = extent.size(); axis-- > 0; expected *= extent[axis]) {
    if (extent[axis] != 1 && strides[axis] != expected) return false;
  }
  return true;
}

// Finds a chunk's values in its archive, just before they are read.
struct Locator {
  lens::Source file;
  Item place;
  const torch::ElementType* type;
  lens::Shape extent;

  lens::Location operator()() const {
    const lens::Source stored = file.slice(place.offset_bytes, place.length_bytes);
    const bool is_compressed = place.coding == Coding::zstd_archive;
    const ScopedDecoder archive{is_compressed ? stored.decode(checked_zstd()) : stored};
    const torch::Item item = torch::read_item(archive.source);
    auto strides = strides_for(extent, item);
    if (!strides || item.type != type) {
      throw lens::damaged(fmt::format("the item holds {} where the metadata promises {}, as if from another save",
                                      spelled(*item.type, item.shape), spelled(*type, extent)));
    }
    // Remotely, the far end would cost a request of its own.
    if (!is_compressed && !file.is_remote()) check_ends(stored);
    if (is_row_major(extent, *strides)) {
      strides->clear();
    } else if (type->values_per_element > 1) {
      throw lens::unsupported("it is a strided view of a packed type");
    }
    return {item.storage, lens::Layout{item.layout.offset_bytes, std::move(*strides)}};
  }
};

bool has_gaps(const Tensor& tensor) {
  // In floating point, since a damaged shape may overflow.
  const auto count = [](const lens::Shape& shape) {
    long double product = 1;
    for (const std::uint64_t size : shape) product *= static_cast<long double>(size);
    return product;
  };
  long double covered = 0;
  for (const Chunk& chunk : tensor.chunks) covered += count(chunk.extent);
  return covered < count(tensor.spec.shape);
}

void list_losses(Tensor& tensor, lens::Finding* cause_of_gaps) {
  const auto lose_to = [&](lens::Finding* fault) {
    if (fault == nullptr) return;
    tensor.spec.state = LENS_TENSOR_LOST;
    if (fault->tensors.empty() || fault->tensors.back() != tensor.spec.name) fault->tensors.push_back(tensor.spec.name);
  };
  for (const Chunk& chunk : tensor.chunks) lose_to(chunk.item.fault);
  if (cause_of_gaps != nullptr && has_gaps(tensor)) lose_to(cause_of_gaps);
}

// Torch counts the bytes of a packed type, and lens its values.
void count_values(lens::TensorSpec& spec, std::uint64_t values_per_element) {
  const auto widen = [&](lens::Shape& shape, std::uint64_t of_scalar) {
    if (shape.empty()) shape.push_back(of_scalar);
    shape.back() = lens::checked_multiply(shape.back(), values_per_element);
  };
  widen(spec.shape, 1);
  for (lens::Piece& piece : spec.pieces) {
    widen(piece.origin, 0);
    widen(piece.extent, 1);
  }
}

lens::Piece piece_of(Chunk chunk, const torch::ElementType* type, const lens::Source& file, lens::Catalog& catalog) {
  const lens::Storage range{file, chunk.item.offset_bytes, chunk.item.length_bytes};
  const lens::StorageId storage = chunk.item.coding == Coding::raw
                                      ? catalog.add(range)
                                      : catalog.add(range, Locator{file, chunk.item, type, chunk.extent});
  return {storage, {}, std::move(chunk.origin), std::move(chunk.extent)};
}

}  // namespace

void add_tensors(Plan& plan, lens::Catalog& catalog) {
  for (Tensor& planned : plan.tensors) {
    Tensor tensor = std::move(planned);
    list_losses(tensor, plan.cause_of_gaps);
    if (tensor.spec.state == LENS_TENSOR_STORED) {
      for (Chunk& chunk : tensor.chunks) {
        const lens::Source file = *plan.files[chunk.item.file].source;
        tensor.spec.pieces.push_back(piece_of(std::move(chunk), tensor.type, file, catalog));
      }
    }
    if (tensor.type != nullptr && tensor.type->values_per_element > 1) {
      count_values(tensor.spec, tensor.type->values_per_element);
    }
    catalog.add(tensor.spec);
  }
}

}  // namespace dcp
