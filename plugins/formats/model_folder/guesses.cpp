#include "guesses.hpp"

#include <fmt/core.h>

#include <array>
#include <utility>

#include "choice.hpp"
#include "documents.hpp"

namespace model_folder {
namespace {

// Each name costs a request, so those that a loader tries later are asked for only if need be.
bool guess_model(Folder& folder) {
  const std::vector<Names> rounds{
      {"config.json", pipeline_file, "model.safetensors", "model.safetensors.index.json"},
      {"pytorch_model.bin", "pytorch_model.bin.index.json", "diffusion_pytorch_model.safetensors",
       "diffusion_pytorch_model.safetensors.index.json", "adapter_config.json", modules_file, trainer_state_file,
       "diffusion_pytorch_model.bin", "diffusion_pytorch_model.bin.index.json", "consolidated.safetensors",
       "model.fp16.safetensors", "diffusion_pytorch_model.fp16.safetensors", "adapter_model.safetensors",
       "adapter_model.bin"},
      folder.file_types().exact_names(LENS_TYPE_WEIGHTS)};
  for (const Names& names : rounds) {
    folder.look_for(names);
    if (folder.has_file(pipeline_file) || !sort_into_copies(folder.files(), folder.file_types()).empty()) return true;
  }
  if (folder.files().empty()) folder.throw_if_denied();
  return !folder.files().empty();
}

Names usual_companions() {
  return {"config.json",           "generation_config.json", "preprocessor_config.json",
          "scheduler_config.json", "tokenizer.json",         "tokenizer_config.json"};
}

// Files that are numbered by rank or by object, for as long as they go on. `names` share the first round trip.
void guess_series(Folder& folder, Names names) {
  struct Series {
    const char* pattern;
    int first;
  };
  constexpr std::array all{Series{"model_{}.safetensors", 1},    Series{"pytorch_model_{}.bin", 1},
                           Series{"optimizer_{}.bin", 1},        Series{"scheduler_{}.bin", 1},
                           Series{"rng_state_{}.pth", 0},        Series{"random_states_{}.pkl", 0},
                           Series{"custom_checkpoint_{}.pkl", 0}};
  constexpr int max_length = 1 << 14;
  const auto name = [](const Series& series, int i) {
    return fmt::format(fmt::runtime(series.pattern), series.first + i);
  };
  for (int known = 0, next = 1; known < max_length; known = std::exchange(next, 2 * next)) {
    for (const Series& series : all) {
      if (known > 0 && !folder.has_file(name(series, known - 1))) continue;
      for (int i = known; i < next; ++i) names.push_back(name(series, i));
    }
    if (names.empty()) return;
    folder.look_for(std::exchange(names, {}));
  }
  throw lens::unsupported(
      fmt::format("{} has more than {} numbered files, the limit where a server cannot list. Check a "
                  "copy on a disk or in a store.",
                  folder.name(), max_length));
}

}  // namespace

void ask_for_markers(const Folder& folder) {
  if (folder.is_listed()) return;
  const Names names = folder.file_types().exact_names(LENS_TYPE_MARKER);
  folder.catalog().for_each(names.size(), [&](std::size_t i) {
    try {
      (void)folder.open(names[i]);
    } catch (const lens::Error&) {
      // The host keeps it for the format that needs the file.
    }
  });
}

void guess_files(Folder& folder) {
  if (folder.is_listed() || !guess_model(folder) || folder.has_file(pipeline_file)) return;
  Names names = usual_companions();
  names.insert(names.end(), {"adapter_config.json", "adapter_model.safetensors", "value_head.safetensors", modules_file,
                             trainer_state_file, "training_args.bin", "optimizer.pt", "optimizer.bin", "scheduler.pt",
                             "scheduler.bin", "scaler.pt", "rng_state.pth"});
  guess_series(folder, std::move(names));
  if (folder.has_file("adapter_config.json") && !folder.has_file("adapter_model.safetensors")) {
    folder.look_for({"adapter_model.bin"});
  }
  guess_companions(folder);
}

void guess_companions(Folder& folder) {
  folder.look_for(usual_companions());
  if (folder.has_file("tokenizer.json") || folder.has_file("tokenizer_config.json")) {
    folder.look_for({"special_tokens_map.json", "added_tokens.json", "chat_template.jinja", "tokenizer.model",
                     "spiece.model", "vocab.json", "vocab.txt", "merges.txt"});
  }
  if (folder.has_file(modules_file))
    folder.look_for({"config_sentence_transformers.json", "sentence_bert_config.json"});
}

}  // namespace model_folder
