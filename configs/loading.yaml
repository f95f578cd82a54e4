# Will it load? What a checkpoint declares, held against the names and shapes of its tensors.
version: 1
extends: [lens:architectures, lens:diffusers-architectures, lens:gguf-architectures]
analyzers: {adapter: {}, quantization: {}}

rules:
  config-mismatch:
    reported: true
    summary: The tensors contradict what the checkpoint declares.
    explanation: >
      A size, a count or a setting in config.json, adapter_config.json or a GGUF header does not fit the stored
      tensors. The loader raises an error, or leaves weights at their random start. Most often the config is from
      another run, or the model was resized, pruned or quantized after its config was written.
    false_alarms: A model with code of its own that gives a usual key or name another meaning.
    advice: Correct the setting if the weights are the right ones. Otherwise save the model and its config again.

  unloadable-names:
    reported: true
    summary: The loader will not find the tensors under these names.
    explanation: >
      The state dict was saved from a model that torch.compile, DDP, FSDP or PEFT had wrapped, or an adapter has lost
      its prefix. Loaders only log this, and go on with random weights.
    advice: Unwrap the model before saving it, or rename the tensors.

  tie-mismatch:
    reported: true
    severity: warning
    summary: The head is declared tied to the embedding, and is stored with other values.
    explanation: >
      Some loaders keep the stored head, and others replace it with the embedding, so the outputs depend on the
      loader. Training with the two untied, or merging an adapter into one of them, leaves this.
    advice: Set tie_word_embeddings to false if the head was trained by itself. Otherwise drop it from the file.

  tokenizer-mismatch:
    reported: true
    severity: warning
    summary: The tokenizer has ids beyond the embedding.
    explanation: >
      Tokens were added and the embedding was not resized, or the tokenizer is another model's. The model loads, and
      fails on the first text that has such a token. An embedding with more rows than tokens is healthy.
    false_alarms: Placeholder tokens that a processor replaces before the model sees them.
    advice: Call resize_token_embeddings before training and saving, or put the model's own tokenizer beside it.

# An adapter names the modules of the loaded model, and transformers renames some on loading. Where a path is not found
# in the base as it is, both sides pass through these in order. See docs/adapters.md.
module_renames:
  # Wrappers that come and go
  - {from: '\b(model|llm|language_model|vision_model|text_model|timm_model)\.|text_model_', to: ''}
  - {from: '^backbone\.(layers|embeddings)\b', to: '\1'}
  - {from: '^(transformer|diffusion_model)\.', to: 'unet.'}
  - {from: '^embed_out$', to: 'lm_head'}
  # Experts
  - {from: '\.block_sparse_moe\.', to: '.mlp.'}
  - {from: '\.mlp\.router(\.layer|\.gate)?$', to: '.mlp.gate'}
  - {from: '\.mlp\.(in|out)put_linear$', to: '.mlp.experts'}
  - {from: '\.shared_(mlp|expert)\.', to: '.shared_experts.'}
  # Gated attention
  - {from: '\.self_attn\.gate_proj$', to: '.self_attn.g_proj'}
  # Encoders with BERT's names
  - {from: '\bencoder\.layer\.', to: 'layers.'}
  - {from: '\.attention\.(?:attention|self)\.([qkv])(?:uery|ey|alue)$', to: '.attention.\1_proj'}
  - {from: '\.attention\.output\.dense$', to: '.attention.o_proj'}
  - {from: '\.intermediate\.dense$', to: '.mlp.fc1'}
  - {from: '\.output\.dense$', to: '.mlp.fc2'}
