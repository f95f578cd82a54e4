#include "declarations.hpp"

#include <lens/vocabulary/metadata.hpp>

#include "parts.hpp"

namespace lens::quantization {
namespace {

constexpr std::string_view comfy_leaf = "comfy_quant";
const Json absent;

}  // namespace

const Json& Declarations::config(const Tensor& beside) {
  const Json& root = file(beside, "config.json");
  for (const Json* found :
       {&root["quantization_config"], &root["text_config"]["quantization_config"], &root["compression_config"]}) {
    if (*found) return *found;
  }
  return absent;
}

const Json& Declarations::quantize_config(const Tensor& beside) { return file(beside, "quantize_config.json"); }

const mlx::Config& Declarations::mlx_config(const Tensor& beside) {
  const Json& root = file(beside, "config.json");
  return mlx_configs_.try_emplace(&root, root).first->second;
}

std::string_view Declarations::modelopt_algorithm(const Tensor& weight) {
  const Json* settings = &config(weight);
  if (!(*settings)["quant_algo"]) settings = &file(weight, "hf_quant_config.json")["quantization"];
  const Json* own = entry_of((*settings)["quantized_layers"], prefix_of(weight.name()));
  return (own != nullptr ? *own : *settings)["quant_algo"].text();
}

const Json& Declarations::comfy(std::string_view prefix) {
  if (const Json* record = comfy_metadata(prefix)) return *record;
  const std::optional<Tensor> record = sibling(*checkpoint_, prefix, comfy_leaf);
  if (!record) return absent;
  if (!comfy_tensors_) read_comfy_tensors();
  return (*comfy_tensors_)[record->index()];
}

bool Declarations::is_comfy(std::string_view prefix) {
  return sibling(*checkpoint_, prefix, comfy_leaf) || comfy_metadata(prefix) != nullptr;
}

const Json& Declarations::file(const Tensor& beside, std::string_view name) {
  const std::string_view content = checkpoint_->read_file(beside, name);
  if (content.empty()) return absent;
  const auto [entry, is_new] = files_.try_emplace(content.data());
  if (is_new) entry->second = Json::parse(content);
  return entry->second;
}

// A table's names may lack a wrapper that the tensors have, such as "model.diffusion_model.".
const Json* Declarations::entry_of(const Json& table, std::string_view prefix) {
  if (table.members().empty()) return nullptr;
  const auto [layers, is_new] = tables_.try_emplace(&table);
  if (is_new) {
    for (const Json& layer : table.members()) layers->second[layer.key()] = &layer;
  }
  while (!prefix.empty()) {
    const auto found = layers->second.find(prefix.substr(0, prefix.size() - 1));
    if (found != layers->second.end()) return found->second;
    prefix.remove_prefix(std::min(prefix.find('.'), prefix.size() - 1) + 1);
  }
  return nullptr;
}

const Json* Declarations::comfy_metadata(std::string_view prefix) {
  // In a pipeline, the names of a component's tensors and facts start with its folder.
  for (const std::string_view component : {std::string_view(), prefix.substr(0, prefix.find('.') + 1)}) {
    const auto [metadata, is_new] = metadata_.try_emplace(std::string(component));
    if (is_new) {
      const auto quoted = checkpoint_->fact(metadata->first + metadata_key::header_prefix + metadata_key::quantization);
      if (quoted) metadata->second = Json::parse(Json::parse(*quoted).text());
    }
    if (const Json* record = entry_of(metadata->second["layers"], prefix)) return record;
  }
  return nullptr;
}

void Declarations::read_comfy_tensors() {
  std::vector<std::uint64_t> indexes;
  for (const Tensor& tensor : checkpoint_->tensors()) {
    if (leaf_of(tensor.name()) == comfy_leaf && checkpoint_->is_free(tensor)) indexes.push_back(tensor.index());
  }
  const std::vector<std::string_view> contents = checkpoint_->read_tensors(indexes);
  auto& records = comfy_tensors_.emplace();
  for (std::size_t i = 0; i < indexes.size(); ++i) records[indexes[i]] = Json::parse(contents[i]);
}

bool is_rotated(const Json& record) {
  return record["convrot"].flag().value_or(record["params"]["convrot"].flag().value_or(false));
}

}  // namespace lens::quantization
