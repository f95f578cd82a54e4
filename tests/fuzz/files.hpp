// One input holds several files: the path to open (none for their folder), and then each as "\n==> NAME <==\nBYTES".
//
// Framing that would stop a mutation from reaching a parser is added afterwards:
//   "m.pth!data.pkl"   is a member of the ZIP archive m.pth
//   "m.pkl|zlib"       is compressed; so is "|zstd"
//   "m|safetensors"    gets the length of its header, which ends at the first newline; so does "|npy"
//   OCDBT's records    get their CRC-32C
#pragma once

#include <map>
#include <string>
#include <string_view>

namespace lens::fuzz {

struct Files {
  std::string path;
  std::map<std::string, std::string, std::less<>> contents;

  // Null if there is none.
  [[nodiscard]] const std::string* find(std::string_view name) const {
    const auto found = contents.find(name);
    return found == contents.end() ? nullptr : &found->second;
  }
};

Files unpack_files(std::string_view input);

// A file in memory, for what takes a path.
class ScratchFile {
 public:
  explicit ScratchFile(std::string_view content = {});
  ScratchFile(const ScratchFile&) = delete;
  ScratchFile& operator=(const ScratchFile&) = delete;
  ~ScratchFile();

  [[nodiscard]] std::string path() const { return "/dev/fd/" + std::to_string(descriptor_); }
  [[nodiscard]] std::string content() const;

 private:
  int descriptor_;
};

}  // namespace lens::fuzz
