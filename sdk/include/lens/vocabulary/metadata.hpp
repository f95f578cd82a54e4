// The keys of a checkpoint's metadata that one plugin writes and another reads. A value is JSON. The keys of a part,
// such as a pipeline's "unet", start with the same prefix as its tensors.
#pragma once

namespace lens::metadata_key {

// Before each setting of config.json, as in "config.hidden_size".
inline constexpr const char* config_prefix = "config.";
// The setting which says that the output layer shares the weights of the embedding.
inline constexpr const char* tie_word_embeddings = "tie_word_embeddings";

// Before each entry of the metadata in a file's header, as in "metadata.format".
inline constexpr const char* header_prefix = "metadata.";
// The entry in which ComfyUI says how each layer is quantized: a string that holds JSON.
inline constexpr const char* quantization = "_quantization_metadata";

// How far training had come. A format may put the name of a section before them, as in "trainer.epoch".
inline constexpr const char* epoch = "epoch";
inline constexpr const char* global_step = "global_step";
inline constexpr const char* step = "step";
inline constexpr const char* loss = "loss";

}  // namespace lens::metadata_key

// The kinds of `lens_document`. Rules read their numbers by these names, as in "config.text_config.hidden_size".
namespace lens::document_name {

// Each is the whole JSON file of that name.
inline constexpr const char* config = "config";
inline constexpr const char* adapter_config = "adapter_config";
inline constexpr const char* modules = "modules";                  // of sentence-transformers
inline constexpr const char* quantize_config = "quantize_config";  // GPTQ's
inline constexpr const char* hf_quant_config = "hf_quant_config";  // ModelOpt's

// A summary of the tokenizer's files: {"size": one more than its largest id, "last_token": the token with that id}.
inline constexpr const char* tokenizer = "tokenizer";
// The config that diffusers writes into the header of an adapter's file, under this key.
inline constexpr const char* lora_metadata = "lora_adapter_metadata";
// The keys of a GGUF header.
inline constexpr const char* gguf = "gguf";

// What a training save holds beside its tensors, in one flat object: {"param_groups.0.lr": 0.001, "last_epoch": 30}.
// A key is a path, as a tensor's name is. A number that is not finite is "nan", "inf" or "-inf".
inline constexpr const char* state = "state";
// The same for the shapes that it holds: {"param_shapes.0.fc.weight": [8, 4]}.
inline constexpr const char* sizes = "sizes";
// Where one rank's tensors lie in the whole ones: {NAME: [ranks, [rank], [whole shape], [origin]]}. The rank and
// the origin are left out where the file does not say them. With 0 ranks, every rank holds the same.
// A last item `true` says that ranks without a part need not list the tensor.
inline constexpr const char* shards = "shards";
// What a format knows of tensors whose names say little: {NAME: {"bucket": ..., "component": ..., "tags": ...}} in
// place of a classifier's answer, or {NAME: {"like": the name to classify it by, "tags": further ones}}.
inline constexpr const char* classes = "classes";
// What an export's tensors were before, so that `diff` can pair them. See plugins/lib/alignment/origins.hpp.
inline constexpr const char* origins = "origins";
// What an analyzer has made of a save: {"trainer": "Lightning", "step": 30, "updates": 30, "has_state": true}.
inline constexpr const char* training = "training";

}  // namespace lens::document_name
