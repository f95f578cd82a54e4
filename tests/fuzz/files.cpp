#include "files.hpp"

#include <isa-l/crc.h>
#include <sys/mman.h>
#include <unistd.h>
#include <zlib.h>
#include <zstd.h>

#include <cstdint>
#include <cstring>

#include "targets.hpp"

namespace lens::fuzz {
namespace {

constexpr std::string_view before_name = "\n==> ";
constexpr std::string_view after_name = " <==\n";

std::string_view take_until(std::string_view& rest, std::string_view mark) {
  const std::string_view taken = rest.substr(0, rest.find(mark));
  rest.remove_prefix(std::min(rest.size(), taken.size() + mark.size()));
  return taken;
}

std::string low_bytes(std::uint64_t value, std::size_t count) { return {reinterpret_cast<char*>(&value), count}; }

class ZipBuilder {
 public:
  void add(std::string_view name, std::string_view content) {
    const uLong crc = crc32_z(0, reinterpret_cast<const Bytef*>(content.data()), content.size());
    const std::string fields = low_bytes(20, 2) + low_bytes(0, 8) + low_bytes(crc, 4) + low_bytes(content.size(), 4) +
                               low_bytes(content.size(), 4) + low_bytes(name.size(), 2) + low_bytes(0, 2);
    directory_ += "PK\1\2" + low_bytes(20, 2) + fields + std::string(10, '\0') + low_bytes(members_.size(), 4);
    directory_ += name;
    members_.append("PK\3\4").append(fields).append(name).append(content);
    ++count_;
  }

  [[nodiscard]] std::string bytes() const {
    return members_ + directory_ + "PK\5\6" + low_bytes(0, 4) + low_bytes(count_, 2) + low_bytes(count_, 2) +
           low_bytes(directory_.size(), 4) + low_bytes(members_.size(), 4) + low_bytes(0, 2);
  }

 private:
  std::string members_;
  std::string directory_;
  std::size_t count_ = 0;
};

std::string compressed(std::string_view content, std::string_view codec) {
  uLongf size = ZSTD_compressBound(content.size()) + compressBound(0);
  std::string out(size, '\0');
  if (codec == "zstd") {
    size = ZSTD_compress(out.data(), size, content.data(), content.size(), 1);
  } else {
    compress2(reinterpret_cast<Bytef*>(out.data()), &size, reinterpret_cast<const Bytef*>(content.data()),
              content.size(), 1);
  }
  out.resize(size);
  return out;
}

std::string framed(std::string_view content, std::string_view framing) {
  if (framing == "zstd" || framing == "zlib") return compressed(content, framing);
  const std::size_t header_bytes = content.find('\n') + 1;
  if (framing == "safetensors") return low_bytes(header_bytes, 8).append(content);
  if (framing == "npy") return "\x93NUMPY\3" + low_bytes(0, 1) + low_bytes(header_bytes, 4).append(content);
  return std::string(content);
}

// A record is a magic number, its length in 8 bytes, a body, and the CRC-32C of all that.
void seal_ocdbt_records(std::string& file) {
  constexpr std::size_t smallest_bytes = 16;
  for (const char* magic : {"\x0c\xdb\x20\xde", "\x0c\xdb\x3a\x2a"}) {
    for (std::size_t at = file.find(magic); at != std::string::npos; at = file.find(magic, at + 1)) {
      std::uint64_t length = 0;
      file.copy(reinterpret_cast<char*>(&length), sizeof length, at + 4);
      if (length < smallest_bytes || length > file.size() - at) continue;
      const std::uint32_t crc =
          ~crc32_iscsi(reinterpret_cast<unsigned char*>(&file[at]), static_cast<int>(length - 4), ~0U);
      std::memcpy(&file[at + length - 4], &crc, sizeof crc);
    }
  }
}

}  // namespace

Files unpack_files(std::string_view input) {
  Files files{std::string(take_until(input, before_name)), {}};
  std::map<std::string, ZipBuilder> archives;
  while (!input.empty()) {
    std::string_view framing = take_until(input, after_name);
    std::string_view member = take_until(framing, "|");
    const std::string name(take_until(member, "!"));
    std::string content = framed(take_until(input, before_name), framing);
    seal_ocdbt_records(content);
    if (member.empty()) {
      files.contents[name] = std::move(content);
    } else {
      archives[name].add(member, content);
    }
  }
  for (const auto& [name, archive] : archives) files.contents[name] = archive.bytes();
  return files;
}

ScratchFile::ScratchFile(std::string_view content) : descriptor_(memfd_create("fuzz", MFD_CLOEXEC)) {
  if (::write(descriptor_, content.data(), content.size()) != std::ssize(content)) fail("cannot make a scratch file");
}

ScratchFile::~ScratchFile() { ::close(descriptor_); }

std::string ScratchFile::content() const {
  std::string bytes(static_cast<std::size_t>(::lseek(descriptor_, 0, SEEK_END)), '\0');
  if (::pread(descriptor_, bytes.data(), bytes.size(), 0) != std::ssize(bytes)) fail("cannot read a scratch file");
  return bytes;
}

}  // namespace lens::fuzz
