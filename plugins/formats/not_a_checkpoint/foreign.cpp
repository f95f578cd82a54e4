#include "foreign.hpp"

#include <algorithm>
#include <array>

#include "lib/file_names/file_names.hpp"

namespace not_a_checkpoint {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view convert = "Export its weights as safetensors, or load a plugin for it with --plugin-dir.";
constexpr std::string_view leave = "If it is no part of the model, name the model's own files instead of their folder.";
constexpr std::string_view unpack = "Unpack it, and check what it holds.";

struct Signature {
  std::size_t offset;
  std::string_view bytes;
  Foreign format;
};

constexpr std::array signatures{
    Signature{0, "GGUF", {"a GGUF file", convert}},
    Signature{0, "lmgg", {"a GGML file", convert}},
    Signature{0, "tjgg", {"a GGML file", convert}},
    Signature{0, "\x89HDF\r\n\x1A\n", {"an HDF5 file", convert}},
    Signature{0, "\x93NUMPY", {"a NumPy array", convert}},
    Signature{4, "TFL3", {"a TensorFlow Lite model", convert}},
    Signature{0, "PK\x03\x04", {"a ZIP archive", unpack}},
    Signature{0, "PK\x05\x06", {"an empty ZIP archive", unpack}},
    Signature{0, "\x1F\x8B\x08", {"a gzip archive", unpack}},
    Signature{0, "\x28\xB5\x2F\xFD", {"a Zstandard archive", unpack}},
    Signature{0, "\xFD\x37zXZ\0"sv, {"an xz archive", unpack}},
    Signature{4, "1AY&SY", {"a bzip2 archive", unpack}},
    Signature{0, "7z\xBC\xAF\x27\x1C", {"a 7-Zip archive", unpack}},
    Signature{0, "Rar!\x1A\x07", {"a RAR archive", unpack}},
};

bool has_at(std::string_view head, std::size_t offset, std::string_view bytes) {
  return head.size() >= offset && head.substr(offset).starts_with(bytes);
}

// Torch wrote the members sys_info, pickle, tensors and storages, perhaps each after an extended header.
bool is_torch_tar(std::string_view head) {
  constexpr std::size_t block_bytes = 512;
  return has_at(head, 0, "sys_info\0"sv) || has_at(head, 2 * block_bytes, "sys_info\0"sv);
}

// Protocol buffers have no signature. A model begins with its small version in field 1, and then a later field.
bool is_onnx(std::string_view head, std::string_view file_name) {
  if (head.size() < 3 || head[0] != '\x08') return false;
  return file_name.ends_with(".onnx") || (head[1] >= 3 && head[1] < 0x20 && (head[2] == '\x12' || head[2] == '\x3A'));
}

bool is_torch_name(std::string_view file_name) {
  return file_name.find("pytorch_model") != file_name.npos || file_name.starts_with("adapter_model") ||
         file_names::is_trainer_state(file_name) || file_names::as_shard(file_name);
}

bool is_tensorflow(std::string_view file_name) {
  return file_name.ends_with(".pb") || file_name.ends_with(".index") || file_name.find(".data-0") != file_name.npos;
}

}  // namespace

bool is_text_pickle(std::string_view head) {
  constexpr std::array starts{"(dp", "(lp", "ccopy_reg\n", "ccollections\n", "cnumpy", "L119547037146038801333356"};
  return std::ranges::any_of(starts, [&](const char* start) { return head.starts_with(start); });
}

std::optional<Foreign> identify_foreign(std::string_view head, std::string_view file_name) {
  for (const Signature& signature : signatures) {
    if (!has_at(head, signature.offset, signature.bytes)) continue;
    if (head.starts_with("PK") && head.find(".npy") != head.npos) return Foreign{"a NumPy archive", convert};
    return signature.format;
  }
  if (has_at(head, 257, "ustar")) {
    if (!is_torch_tar(head)) return Foreign{"a tar archive", unpack};
    return Foreign{"in the tar format of the first PyTorch releases", "Load it with torch.load, and save it again."};
  }
  if (is_text_pickle(head)) return Foreign{"a pickle of protocol 0", convert};
  if (is_tensorflow(file_name)) return Foreign{"a TensorFlow file, by its name", convert};
  if (is_onnx(head, file_name)) return Foreign{"an ONNX model", convert};
  if (file_name.ends_with(".msgpack")) return Foreign{"a Flax file, by its name", convert};
  // Token streams and runtimes' blobs are called that too.
  if (file_name.ends_with(".bin") && !is_torch_name(file_name)) return Foreign{"raw data of no known format", leave};
  return std::nullopt;
}

}  // namespace not_a_checkpoint
