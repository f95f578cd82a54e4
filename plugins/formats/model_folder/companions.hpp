// The parts of a model that hold no tensors: configs, tokenizers and a trainer's record.
#pragma once

#include "documents.hpp"
#include "folder.hpp"

namespace model_folder {

// Other JSON files are results, logs and the user's own settings, which no loader reads and which need not be strict.
inline constexpr lens::FileType settings_files{
    LENS_TYPE_SUPPORT,
    "config.json params.json model_index.json modules.json trainer_state.json generation_config.json "
    "adapter_config.json scheduler_config.json tokenizer.json tokenizer_config.json tekken.json vocab.json "
    "added_tokens.json special_tokens_map.json chat_template.json normalizer.json processor_config.json "
    "preprocessor_config.json video_preprocessor_config.json quantize_config.json quant_config.json "
    "hf_quant_config.json config_sentence_transformers.json sentence_bert_config.json router_config.json "
    "open_clip_config.json fsdp_config.json"};
inline constexpr lens::FileType sentencepiece_files{LENS_TYPE_SUPPORT,
                                                    "tokenizer.model* *.spm *piece*.model *spm*.model"};
inline constexpr lens::FileType tokenizer_text_files{LENS_TYPE_SUPPORT, "vocab.txt merges.txt chat_template.jinja"};

bool is_companion(std::string_view file);

// Reads these files and enters them as parts. Damage is reported, and what they say is returned as one document.
Document add_companions(const Folder& folder, const Names& files);

// What the libraries of Hugging Face load from a folder.
struct Loaded {
  std::string prefix = {};  // of the folder's own model
  bool has_model = false;   // under a name that they look for
  std::optional<std::string> adapter_prefix = {};
};

void add_declarations(lens::Catalog& catalog, const Document& companions, const Loaded& loaded);

}  // namespace model_folder
