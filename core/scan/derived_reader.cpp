#include "scan/derived_reader.hpp"

#include "io/spool.hpp"
#include "model/geometry.hpp"
#include "scan/gather.hpp"

namespace lens::core {
namespace {

// A range of another reader, read once in order and kept, so that it can then be read in any order.
class StagedReader final : public Reader {
 public:
  StagedReader(const Reader& from, std::size_t element_bytes, Range range)
      : element_bytes_(element_bytes), first_(range.first), spool_(staged_memory_bytes) {
    ReadSpace space;
    for (std::uint64_t at = range.first; at < range.end(); at += LENS_MAX_SLAB_ELEMENTS) {
      const std::uint64_t count = std::min<std::uint64_t>(LENS_MAX_SLAB_ELEMENTS, range.end() - at);
      spool_.append(from.read({at, count}, space), count * element_bytes);
    }
    space.flush();
  }

  const std::byte* read(Range elements, ReadSpace& space) const override {
    const std::size_t length = elements.count * element_bytes_;
    spool_.read((elements.first - first_) * element_bytes_, space.stored.reserve(length), length);
    return space.stored.data();
  }

 private:
  std::size_t element_bytes_;
  std::uint64_t first_;
  Spool spool_;
};

class ViewReader final : public Reader {
 public:
  ViewReader(const Tensor& tensor, std::shared_ptr<const Reader> parent)
      : shape_(tensor.shape),
        view_(tensor.derivation->view),
        bytes_(traits(tensor.dtype).bytes),
        parent_(std::move(parent)) {
    // A strided view makes many small reads, which only a plain local tensor serves cheaply in any order.
    const bool needs_order = parent_->is_remote() || parent_->is_sequential();
    if (!view_.strides.empty() && (!parent_->is_linear() || (needs_order && !is_monotonic(shape_, view_.strides)))) {
      parent_ =
          std::make_unique<StagedReader>(*parent_, bytes_, Range{view_.offset, span_elements(shape_, view_.strides)});
    }
    is_sequential_ = parent_->is_sequential();
    is_remote_ = parent_->is_remote();
    is_linear_ = parent_->is_linear() && view_.strides.empty();
  }

  const std::byte* read(Range elements, ReadSpace& space) const override {
    ReadSpace& inner = space.input(0);
    if (view_.strides.empty()) return parent_->read({view_.offset + elements.first, elements.count}, inner);
    std::byte* out = space.stored.reserve(elements.count * bytes_);
    const Shape out_strides = dense_strides(shape_);
    for (const Box& box : boxes_of_range(elements.first, elements.count, shape_)) {
      const std::uint64_t start = view_.offset + flat_offset(box.origin, view_.strides);
      const auto read = [&](std::uint64_t offset, std::byte* to, std::size_t length) {
        std::memcpy(to, parent_->read({start + offset / bytes_, length / bytes_}, inner), length);
      };
      gather(axes_of(box.extent, view_.strides, out_strides), bytes_, read,
             out + (flat_offset(box.origin, out_strides) - elements.first) * bytes_, space.scratch);
    }
    return out;
  }

 private:
  const Shape& shape_;
  const Layout& view_;
  std::size_t bytes_;
  std::shared_ptr<const Reader> parent_;
};

class DecodingReader final : public Reader {
 public:
  DecodingReader(const Derivation& derivation, std::vector<OpenInput> parts)
      : derivation_(derivation), parts_(std::move(parts)) {
    for (OpenInput& part : parts_) {
      // Scales are read again and again, and scattered codes out of order.
      const bool is_read_in_order = &part == &parts_.front() && !derivation.is_scattered;
      const Reader& reader = *part.reader;
      if (!reader.is_linear() || (!is_read_in_order && (reader.is_remote() || reader.is_sequential()))) {
        part.reader = std::make_unique<StagedReader>(reader, traits(part.tensor->dtype).bytes,
                                                     Range{0, part.tensor->element_count});
      }
    }
    is_sequential_ = parts_.front().reader->is_sequential();
    is_remote_ = parts_.front().reader->is_remote();
    is_linear_ = !derivation.is_scattered;
  }

  const std::byte* read(Range elements, ReadSpace& space) const override {
    Call call{*this, space};
    const lens_parts abi{
        sizeof abi, &call,
        [](const lens_parts* self, size_t part, uint64_t first, size_t count, void* out, const lens_sink* error) {
          return guard(error, [&] {
            static_cast<Call*>(self->host_data)->read(part, {first, count}, static_cast<std::byte*>(out));
          });
        }};
    auto* out = reinterpret_cast<float*>(space.decoded.reserve(elements.count * sizeof(float)));
    try {
      derivation_.scheme->call(derivation_.decode, derivation_.context, &abi, elements.first, elements.count, out);
    } catch (const Error&) {
      if (call.failure) throw *call.failure;
      throw;
    }
    return space.decoded.data();
  }

 private:
  struct Call {
    const DecodingReader& owner;
    ReadSpace& space;
    std::optional<StorageError> failure = {};  // whose storage would be lost on the way through the plugin

    void read(std::size_t index, Range range, std::byte* out) {
      const OpenInput& part = owner.parts_.at(index);
      if (checked_add(range.first, range.count) > part.tensor->element_count) {
        throw damaged(fmt::format("'{}' is too short for the weight that it belongs to", part.tensor->name));
      }
      const std::size_t bytes = traits(part.tensor->dtype).bytes;
      try {
        for (std::uint64_t done = 0; done < range.count; done += LENS_MAX_BLOCK_ELEMENTS) {
          const std::uint64_t count = std::min<std::uint64_t>(LENS_MAX_BLOCK_ELEMENTS, range.count - done);
          std::memcpy(out + done * bytes, part.reader->read({range.first + done, count}, space.input(index)),
                      count * bytes);
        }
      } catch (const StorageError& error) {
        failure = error;
        throw;
      }
    }
  };

  const Derivation& derivation_;
  std::vector<OpenInput> parts_;
};

}  // namespace

std::unique_ptr<Reader> staged_reader(const Tensor& tensor, const Reader& from) {
  return std::make_unique<StagedReader>(from, traits(tensor.dtype).bytes, Range{0, tensor.element_count});
}

std::unique_ptr<Reader> derived_reader(const Tensor& tensor, std::vector<OpenInput> inputs) {
  if (tensor.derivation->scheme != nullptr)
    return std::make_unique<DecodingReader>(*tensor.derivation, std::move(inputs));
  return std::make_unique<ViewReader>(tensor, std::move(inputs.front().reader));
}

}  // namespace lens::core
