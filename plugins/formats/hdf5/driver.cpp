#include "formats/hdf5/driver.hpp"

#include <unistd.h>

#if __has_include(<H5FDdevelop.h>)
#include <H5FDdevelop.h>
#endif

#include "formats/hdf5/channel.hpp"
#include "formats/hdf5/handle.hpp"

namespace hdf5 {
namespace {

constexpr haddr_t highest_address = haddr_t{1} << 62;
constexpr std::uint64_t block_bytes = 16 << 10;

Driver* open_driver = nullptr;

void fetch(const Driver& driver, const Message& range, void* out) {
  if (!send_all(driver.socket, &range, sizeof range) || !receive_all(driver.socket, out, range.length_bytes)) _exit(0);
}

const std::string& block_at(Driver& driver, std::uint64_t number) {
  Driver::Block& block = driver.blocks[number % driver.blocks.size()];
  if (block.bytes.empty() || block.number != number) {
    block.bytes.resize(std::min(block_bytes, driver.file_bytes - number * block_bytes));
    block.number = number;
    fetch(driver, {number * block_bytes, block.bytes.size()}, block.bytes.data());
  }
  return block.bytes;
}

herr_t read_from_host(H5FD_t* /*file*/, H5FD_mem_t kind, hid_t /*transfer*/, haddr_t offset, size_t length, void* out) {
  Driver& driver = *open_driver;
  if (driver.is_locating && kind == H5FD_MEM_DRAW) {
    driver.located_offset = offset;
    driver.located_bytes = length;
    return 0;
  }
  if (offset > driver.file_bytes || length > std::min(driver.file_bytes - offset, max_message_bytes)) return -1;
  if (length > block_bytes) {
    fetch(driver, {offset, length}, out);
    return 0;
  }
  for (std::size_t done = 0; done < length;) {
    const std::string& block = block_at(driver, (offset + done) / block_bytes);
    done += block.copy(static_cast<char*>(out) + done, length - done, (offset + done) % block_bytes);
  }
  return 0;
}

H5FD_class_t driver_class() {
  H5FD_class_t table{};
#ifdef H5FD_CLASS_VERSION
  table.version = H5FD_CLASS_VERSION;
  table.value = H5_VFD_RESERVED;
#endif
  table.name = "lens";
  table.maxaddr = highest_address;
  table.fc_degree = H5F_CLOSE_WEAK;
  table.open = [](const char*, unsigned, hid_t, haddr_t) { return new H5FD_t{}; };
  table.close = [](H5FD_t* file) {
    delete file;
    return 0;
  };
  table.get_eoa = [](const H5FD_t*, H5FD_mem_t) -> haddr_t { return open_driver->declared_bytes; };
  table.set_eoa = [](H5FD_t*, H5FD_mem_t, haddr_t end) {
    open_driver->declared_bytes = end;
    return 0;
  };
  // Told the true size, the library would refuse a cut file outright, with all that survives in it.
  table.get_eof = [](const H5FD_t*, H5FD_mem_t) { return highest_address; };
  table.read = read_from_host;
  table.write = [](H5FD_t*, H5FD_mem_t, hid_t, haddr_t, size_t, const void*) { return -1; };
  return table;
}

}  // namespace

hid_t open_through(Driver& driver) {
  const H5FD_class_t table = driver_class();
  open_driver = &driver;
  const Handle access(H5Pcreate(H5P_FILE_ACCESS));
  if (H5Pset_driver(access.id(), H5FDregister(&table), nullptr) < 0) return -1;
  // No chunk passes through the library.
  H5Pset_cache(access.id(), 0, 0, 0, 0);
  return H5Fopen("/", H5F_ACC_RDONLY, access.id());
}

}  // namespace hdf5
