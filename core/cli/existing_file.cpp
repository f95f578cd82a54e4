#include "cli/existing_file.hpp"

#include <fnmatch.h>
#include <re2/re2.h>
#include <sys/stat.h>

#include <array>
#include <filesystem>
#include <fstream>

#include "proof/manifest.hpp"

namespace lens::core {
namespace {

// A folder's loader takes these if they are there, so even a new one changes or breaks the checkpoint.
constexpr std::array loaders_names{"*.safetensors",
                                   "*.bin",
                                   "*.pt",
                                   "*.pth",
                                   "*.ckpt",
                                   "*.gguf",
                                   "*.npy",
                                   "*.npz",
                                   "*.h5",
                                   "*.hdf5",
                                   "*.keras",
                                   "*.pkl",
                                   "*.joblib",
                                   "*.msgpack",
                                   "*.onnx",
                                   "*.distcp",
                                   "*.safetensors.index*.json",
                                   "*.bin.index*.json",
                                   "config.json",
                                   "adapter_config.json",
                                   "generation_config.json",
                                   "*processor_config.json",
                                   "quantize_config.json",
                                   "quantization_config.json",
                                   "*quant_config.json",
                                   "scheduler_config.json",
                                   "model_index.json",
                                   "modules.json",
                                   "*sentence_transformers.json",
                                   "sentence_bert_config.json",
                                   "tokenizer.json",
                                   "tokenizer_config.json",
                                   "tokenizer.model",
                                   "special_tokens_map.json",
                                   "added_tokens.json",
                                   "vocab.json",
                                   "vocab.txt",
                                   "merges.txt",
                                   "chat_template.*",
                                   "trainer_state.json",
                                   "params.json",
                                   "metadata.json",
                                   "integrity.json",
                                   ".metadata",
                                   "_METADATA",
                                   "_CHECKPOINT_METADATA",
                                   "_sharding"};

bool begins_like(const std::string& head, const char* pattern) {
  return RE2::PartialMatch(head, RE2(pattern, RE2::Latin1));
}

bool lies_with_a_checkpoint(const std::string& path) {
  std::error_code failure;
  for (const std::filesystem::path& file :
       {std::filesystem::absolute(path, failure), std::filesystem::canonical(path, failure)}) {
    for (std::filesystem::directory_iterator entry(file.parent_path(), failure), end; entry != end;
         entry.increment(failure)) {
      if (has_a_loaders_name(entry->path())) return true;
    }
  }
  return false;
}

}  // namespace

Existing existing_at(const std::string& path) {
  std::error_code absent;
  if (Output::is_stream(path) || std::filesystem::file_size(path, absent) == 0 || absent) return Existing::nothing;
  std::string head(1024, '\0');
  std::ifstream file(path, std::ios::binary);
  head.resize(static_cast<std::size_t>(file.read(head.data(), std::ssize(head)).gcount()));
  if (begins_like(head, R"(^\{\s*"schema":\s*\d+,\s*"command":)") ||
      begins_like(head, R"((?s)^<!doctype html>.*<title>lens report</title>)") ||
      begins_like(head, R"(^<\?xml [^>]*>\s*<testsuites name="lens )"))
    return Existing::report;
  if (begins_like(head, R"(^\{\s*"schema":\s*\d+,\s*"findings":)")) return Existing::baseline;
  if (begins_like(head, R"(^(\w+,)+(dtype|max_abs_diff|kl_div)(,[\w.-]+){2,}(\n|$))")) return Existing::table;
  // Commands from plugins choose their own columns, but so do labels, logs and vocabularies.
  if (begins_like(head, R"(^\w[\w .-]*(,[\w .-]*)+(\n|$))") && !lies_with_a_checkpoint(path))
    return Existing::other_table;
  return is_manifest(path) ? Existing::manifest : Existing::foreign;
}

bool has_a_loaders_name(const std::string& path) {
  const std::string name = std::filesystem::path(path).filename();
  return std::ranges::any_of(loaders_names, [&](const char* glob) { return ::fnmatch(glob, name.c_str(), 0) == 0; });
}

bool is_same_file(const std::string& a, const std::string& b) {
  struct stat first {};
  struct stat second {};
  return ::stat(a.c_str(), &first) == 0 && ::stat(b.c_str(), &second) == 0 && S_ISREG(first.st_mode) &&
         first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

}  // namespace lens::core
