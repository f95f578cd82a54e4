// What the name of a subfolder says about it, beside a model that does not declare it.
#pragma once

#include <string_view>

namespace model_folder {

enum class Subfolder {
  part,
  export_of_model,  // "onnx"
  other_save,       // "checkpoint-500"
  logs,             // "wandb"
};

Subfolder kind_of_subfolder(std::string_view name);

// "tokenizer", "1_Pooling": a part although it has no weights.
bool holds_companions(std::string_view name);

}  // namespace model_folder
