// Each HDF5 file costs a process for libhdf5. What that process sends, and the filters of chunks, are reached without.
#include "formats/hdf5/channel.hpp"
#include "formats/hdf5/filters.hpp"
#include "targets.hpp"

namespace lens::fuzz {

bool fuzz_hdf5(const Files& files) {
  const std::string* reply = files.find("object");
  const std::string* chunk = files.find("chunk");
  if (reply == nullptr || chunk == nullptr) return fuzz_checkpoint(files);

  const std::optional<hdf5::Object> object = hdf5::unpack(*reply);
  if (!object) return false;
  if (hdf5::pack(*object) != *reply) fail("an object does not survive packing");
  const hdf5::Dataset& dataset = object->dataset;
  const std::uint64_t bytes = hdf5::product(dataset.chunk_shape, dataset.type.bytes);
  if (dataset.chunks.empty() || bytes == 0 || bytes > 1 << 20 || hdf5::missing_filter(dataset)) return false;
  if (hdf5::decode_chunk(*chunk, dataset.filters, dataset.chunks[0].skipped_filters, bytes).size() != bytes)
    fail("a chunk decodes to another size than its own");
  return true;
}

}  // namespace lens::fuzz
