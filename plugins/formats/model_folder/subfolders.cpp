#include "subfolders.hpp"

#include <string>

#include <lens/sdk/tensor.hpp>

#include "folder.hpp"

namespace model_folder {
namespace {

constexpr std::string_view digits = "0123456789";

bool is_numbered_save(std::string_view name) {
  if (name.starts_with("tmp-checkpoint-") || name == "last-checkpoint") return true;
  const std::size_t end = name.find_last_not_of(digits) + 1;
  if (end == name.size()) return false;
  const std::string_view word = name.substr(0, name.find_last_not_of("-_=", end - 1) + 1);
  return lens::has_word("checkpoint ckpt step steps global_step epoch iter", word);
}

}  // namespace

Subfolder kind_of_subfolder(std::string_view name) {
  const std::string lower = lens::lowered(name);
  if (is_numbered_save(lower)) return Subfolder::other_save;
  if (lens::has_word("log logs runs wandb tensorboard tb_logs lightning_logs mlruns dataset datasets __pycache__ "
                     "node_modules venv lost+found",
                     lower)) {
    return Subfolder::logs;
  }
  const std::string_view first_word = std::string_view(lower).substr(0, lower.find_first_of("-_."));
  const bool is_export = lens::has_word("onnx openvino coreml tflite tensorrt gguf mlx", first_word) ||
                         lens::has_word("original sharded metal", lower) || lower.ends_with(".mlpackage") ||
                         lower.ends_with(".mlmodelc");
  return is_export ? Subfolder::export_of_model : Subfolder::part;
}

bool holds_companions(std::string_view name) {
  const std::size_t end = name.find_first_not_of(digits);
  if (end > 0 && end != name.npos && name[end] == '_') return true;
  return name.find("tokenizer") != name.npos || lens::has_word("processor scheduler feature_extractor", name);
}

}  // namespace model_folder
