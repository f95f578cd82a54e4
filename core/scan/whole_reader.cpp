#include "scan/whole_reader.hpp"

#include <atomic>

#include "io/file_source.hpp"
#include "support/monitor.hpp"
#include "support/parallel.hpp"
#include "support/text.hpp"

namespace lens::core {
namespace {

std::atomic<std::uint64_t> last_serial = 0;

const void* values_as(lens_dtype dtype, const lens_block* block) {
  if (dtype == block->tensor->dtype) return block->data;
  return dtype == LENS_F32 ? static_cast<const void*>(block->as_f32(block)) : block->as_f64(block);
}

}  // namespace

WholeReader::WholeReader(Checkpoint& checkpoint, const Workers& workers, const std::vector<std::size_t>& order)
    : checkpoint_(checkpoint),
      threads_(workers.threads),
      infos_(TensorInfos::of_members(checkpoint, 1)),
      abi_{sizeof abi_,
           this,
           to_c(checkpoint.target),
           ++last_serial,
           workers.tensor_memory_bytes != 0 ? workers.tensor_memory_bytes : usable_memory_bytes() / 2,
           infos_.pointers().size(),
           [](const lens_tensors* self, size_t index, lens_member* out) {
             if (index < self->tensor_count)
               describe_member(from(self).checkpoint_, *from(self).infos_.pointers()[index], *out);
           },
           [](const lens_tensors* self, size_t index, lens_str* key, lens_str* json) -> int {
             return describe_metadata(from(self).checkpoint_.metadata, index, *key, *json);
           },
           [](const lens_tensors* self, size_t index, lens_document* out) {
             describe_document(from(self).checkpoint_, index, *out);
           },
           guarded([](WholeReader& self, lens_str name, uint64_t* index) { *index = self.find(view(name)); }),
           guarded([](WholeReader& self, size_t index, lens_str name, double* value) {
             if (!self.metadata_) self.metadata_.emplace(self.checkpoint_);
             *value = self.metadata_->number(copied(name), self.tensor(index));
           }),
           guarded([](WholeReader& self, size_t index, lens_dtype dtype, uint64_t held_bytes,
                      const lens_memory* memory) { self.read(index, dtype, held_bytes, *memory); })} {
  if (!order.empty()) ahead_.emplace(checkpoint, order, threads_, fetch_budget_bytes, Reading::Checksums::if_cheap);
}

WholeReader::~WholeReader() {
  turn_to(no_tensor);
  hold(nullptr);
}

void WholeReader::turn_to(std::size_t tensor) {
  if (due_ != no_tensor && ahead_) ahead_->finish(due_, spaces_.front().read);
  due_ = tensor;
}

const Tensor& WholeReader::tensor(std::size_t index) const {
  if (index >= abi_.tensor_count) throw plugin_error("a tensor's index is out of range");
  return checkpoint_.at(index);
}

std::uint64_t WholeReader::find(std::string_view name) {
  // The quantized weights come last, and so hide their parts.
  for (std::size_t i = by_name_.empty() ? 0 : abi_.tensor_count; i < abi_.tensor_count; ++i)
    by_name_[tensor(i).name] = i;
  const auto found = by_name_.find(name);
  return found != by_name_.end() ? found->second : unknown;
}

void WholeReader::read(std::size_t index, lens_dtype dtype, std::uint64_t held_bytes, const lens_memory& memory) {
  const Tensor& wanted = tensor(index);
  try {
    check_readable(index);
    if (dtype != wanted.dtype && dtype != LENS_F32 && dtype != LENS_F64)
      throw plugin_error("it can be read as its own dtype, F32 or F64");
    const std::size_t bytes = bytes_within_budget(wanted, dtype, held_bytes);
    fill(index, dtype, static_cast<std::byte*>(detail::call_for<void*>(memory.allocate, memory.context, bytes)));
  } catch (const Error& cause) {
    const Error error(cause.status(),
                      fmt::format("cannot read {} of {}: {}", wanted.name, checkpoint_.target, cause.what()));
    const auto is_reported = [&](std::size_t root) {
      return checkpoint_.tensors[root].state == TensorState::lost && checkpoint_.tensors[root].selected;
    };
    if (!failure_ || failure_->has_finding)
      failure_.emplace(Failure{error, std::ranges::any_of(checkpoint_.roots_of(index), is_reported)});
    throw Error(error);
  }
}

void WholeReader::check_readable(std::size_t index) const {
  Few<std::size_t> needed = checkpoint_.roots_of(index);
  needed.push_back(checkpoint_.untied(index));
  for (const std::size_t part : needed) {
    const Tensor& stored = checkpoint_.at(part);
    switch (stored.state) {
      case TensorState::stored:
      case TensorState::read: break;
      case TensorState::lost: throw damaged("its data is damaged or missing. `lens analyze` says where.");
      case TensorState::placeholder: throw unsupported("it was saved without data.");
      case TensorState::unavailable: throw unavailable("its file could not be read.");
      case TensorState::undecodable: throw unsupported(stored.why_undecodable());
    }
  }
}

std::size_t WholeReader::bytes_within_budget(const Tensor& tensor, lens_dtype dtype, std::uint64_t held_bytes) const {
  const std::uint64_t width = traits(dtype).bytes;
  const std::uint64_t bytes = std::min(tensor.element_count, unknown / width) * width;
  if (bytes <= abi_.budget_bytes - std::min(held_bytes, abi_.budget_bytes)) return bytes;
  throw unsupported(fmt::format(
      "it takes {} as {}{}, and whole tensors may take {} at once. Raise --tensor-memory, or {}.", byte_size(bytes),
      traits(dtype).name, held_bytes > 0 ? fmt::format(", beside {} that are still held", byte_size(held_bytes)) : "",
      byte_size(abi_.budget_bytes), bytes > abi_.budget_bytes ? "do without this tensor" : "hold fewer tensors"));
}

void WholeReader::fill(std::size_t index, lens_dtype dtype, std::byte* out) {
  std::optional<Reading> alone;
  const bool is_due = index == due_ && ahead_;
  if (is_due) due_ = no_tensor;
  Reading& reading = is_due ? *ahead_
                            : alone.emplace(checkpoint_, std::vector{index}, threads_, fetch_budget_bytes,
                                            Reading::Checksums::if_cheap);
  hold(stream_of(checkpoint_, index));
  std::exception_ptr failure;
  try {
    copy_slabs(*reading.open(index), *infos_.pointers()[index], dtype, out);
  } catch (...) {
    failure = std::current_exception();
  }
  for (Space& space : spaces_) space.read.flush();
  reading.finish(index, spaces_.front().read);
  // What was read may be of two versions of a file, which would explain any other failure.
  for (const std::size_t root : checkpoint_.roots_of(index)) {
    for (const Piece& piece : checkpoint_.tensors[root].pieces) {
      if (const FileSource* file = piece.storage->declared().in_file().file) file->check_unchanged();
    }
  }
  if (failure) std::rethrow_exception(failure);
  reading.throw_if_damaged(index);
}

void WholeReader::copy_slabs(const Reader& reader, const lens_tensor_info& info, lens_dtype dtype, std::byte* out) {
  const Slabs slabs(tensor(info.index).shape, info.element_count);
  const std::size_t width = traits(dtype).bytes, stored_width = traits(info.dtype).bytes;
  const auto copy = [&](Range slab, Space& space) {
    const std::byte* whole = reader.is_linear() || slab.count == 0 ? nullptr : reader.read(slab, space.read);
    for (std::uint64_t first = slab.first; first < slab.end();) {
      const Range range = slabs.block_at(first, slab);
      const std::byte* data =
          whole != nullptr ? whole + (first - slab.first) * stored_width : reader.read(range, space.read);
      std::memcpy(out + first * width, values_as(dtype, space.block.point_at(&info, range, data)), range.count * width);
      first = range.end();
    }
  };
  const auto threads =
      static_cast<unsigned>(reader.is_sequential() ? 1 : std::min<std::uint64_t>(threads_, slabs.count()));
  while (spaces_.size() < threads) spaces_.emplace_back();
  std::atomic<std::uint64_t> next = 0;
  parallel_for(threads, threads, [&](std::size_t thread) {
    for (std::uint64_t slab = next++; slab < slabs.count(); slab = next++) {
      throw_if_cancelled();
      copy(slabs.slab(slab), spaces_[thread]);
    }
  });
}

// Between two tensors of one stream its decoder would be freed, and would start over.
void WholeReader::hold(Source* stream) {
  if (stream != nullptr) stream->hold();
  if (held_stream_ != nullptr) held_stream_->release();
  held_stream_ = stream;
}

}  // namespace lens::core
