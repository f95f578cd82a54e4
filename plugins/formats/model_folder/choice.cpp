#include "choice.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>
#include <tuple>

#include <lens/sdk/tensor.hpp>

#include "lib/file_names/file_names.hpp"

namespace model_folder {
namespace {

using Kind = Candidate::Kind;

// In the order in which transformers, diffusers, PEFT and Mistral's loader try them.
constexpr std::array<std::string_view, 7> loaders_names{
    "model.safetensors",           "pytorch_model.bin",         "diffusion_pytorch_model.safetensors",
    "diffusion_pytorch_model.bin", "adapter_model.safetensors", "adapter_model.bin",
    "consolidated.safetensors"};

constexpr std::string_view keras_map_ending = ".weights.json";

constexpr std::array<std::string_view, 5> preferred_extensions{"safetensors", "bin", "pt", "pth", "ckpt"};

template <class Range>
std::size_t place_in(const Range& range, std::string_view text) {
  return static_cast<std::size_t>(std::ranges::find(range, text) - range.begin());
}

std::size_t loaders_rank(const Candidate& candidate) {
  return place_in(loaders_names, candidate.stem + '.' + candidate.extension);
}

bool has_loaders_name(const Candidate& candidate) { return loaders_rank(candidate) < loaders_names.size(); }

// Quantizers and optimizers add to an ONNX file's stem: "model_fp16", "model_qint8_avx512", "encoder.int8".
void split_onnx_variant(Candidate& candidate) {
  const std::string stem = candidate.stem;
  for (std::size_t at = stem.find_first_of("_-.", 1); at != stem.npos; at = stem.find_first_of("_-.", at + 1)) {
    const std::string word = lens::lowered(stem.substr(at + 1, stem.find_first_of("_-.", at + 1) - at - 1));
    if (!lens::has_word(
            "fp32 fp16 bf16 quantized quant int8 uint8 qint8 quint8 int4 q8 q4 q4f16 bnb4 optimized o1 o2 o3 o4", word))
      continue;
    candidate.variant.insert(0, stem.substr(at + 1));
    candidate.stem.resize(at);
    return;
  }
}

// Takes stem, variant and extension from the dot-separated parts of a name, which tools order differently.
Candidate candidate_named(Kind kind, std::string_view name, lens::FileTypes types) {
  Candidate candidate{kind, {}};
  if (name.ends_with(".tar")) name.remove_suffix(4);
  for (std::size_t dot = name.rfind('.'); dot != std::string_view::npos; dot = name.rfind('.')) {
    const std::string_view part = name.substr(dot + 1);
    if (lens::has_word("fp32 fp16 bf16 fp8 ema non_ema", part)) {
      candidate.variant = part;
    } else if (candidate.extension.empty()) {
      if (file_names::is_weights(name, types)) {
        candidate.extension = part;
        candidate.holds_arrays = file_names::holds_arrays(name, types);
        candidate.is_foreign = !types.is(name, LENS_TYPE_WEIGHTS | LENS_TYPE_ARRAYS);
      }
    } else {
      break;
    }
    name.remove_suffix(part.size() + 1);
  }
  candidate.stem = name;
  if (candidate.is_onnx()) split_onnx_variant(candidate);
  candidate.is_foreign |= name.starts_with("openvino_");
  return candidate;
}

bool is_attachment(const Candidate& candidate) {
  const std::string_view stem = candidate.stem;
  if (candidate.extension == "gguf") return stem.find("mmproj") != stem.npos;
  const bool has_digit = !stem.empty() && stem.back() >= '1' && stem.back() <= '9';
  return lens::has_word("value_head v_head", stem) ||
         (has_digit && lens::has_word("model_.safetensors pytorch_model_.bin",
                                      fmt::format("{}.{}", stem.substr(0, stem.size() - 1), candidate.extension)));
}

Priority priority_of(const Candidate& candidate) {
  if (file_names::is_trainer_state(candidate.file())) return Priority::trainer_state;
  if (candidate.holds_arrays) return Priority::arrays;
  if (is_attachment(candidate)) return Priority::attachment;
  if (has_loaders_name(candidate)) {
    return candidate.stem == "adapter_model" ? Priority::adapter : Priority::loaders_name;
  }
  return candidate.kind == Kind::index ? Priority::indexed : Priority::own_name;
}

// Each framework puts its own name before "model".
std::string subject_of(const Candidate& candidate) {
  std::string_view stem = candidate.stem;
  if (stem == "consolidated" && has_loaders_name(candidate)) return "model";
  const std::size_t model = stem.find("model");
  constexpr std::string_view frameworks = "pytorch_ tf_ flax_ openvino_ diffusion_pytorch_ diffusion_flax_";
  if (model != std::string_view::npos && lens::has_word(frameworks, stem.substr(0, model))) stem.remove_prefix(model);
  return std::string(stem);
}

auto loaders_order(const Candidate& candidate) {
  // transformers looks for the single file first. So does diffusers, except with safetensors.
  const bool wants_index = !has_loaders_name(candidate) ||
                           (candidate.stem == "diffusion_pytorch_model" && candidate.extension == "safetensors");
  return std::make_tuple(priority_of(candidate), candidate.kind == Kind::numbered, candidate.is_foreign,
                         !candidate.variant.empty(), loaders_rank(candidate),
                         place_in(preferred_extensions, candidate.extension), candidate.variant,
                         (candidate.kind == Kind::index) != wants_index, candidate.file());
}

std::vector<Candidate> candidates_among(const std::vector<std::string>& files, lens::FileTypes types) {
  std::vector<Candidate> candidates;
  std::map<std::string, std::size_t> families;
  const auto add = [&](Kind kind, std::string_view name, const std::string& file) {
    candidates.emplace_back(candidate_named(kind, name, types)).files = {file};
  };
  for (const std::string& file : files) {
    if (file_names::is_index(file, types)) add(Kind::index, file, file);
    if (!file_names::is_weights(file, types)) continue;
    if (const std::string map = file.substr(0, file.rfind('_')).append(keras_map_ending);
        file.ends_with(".weights.h5") && std::ranges::count(files, map) > 0) {
      const auto [family, is_new] = families.try_emplace(map, candidates.size());
      if (is_new) add(Kind::single, file, map);
      candidates[family->second].files.push_back(file);
      continue;
    }
    const auto shard = file_names::as_shard(file);
    if (!shard) {
      add(Kind::single, file, file);
    } else if (const auto [family, is_new] = families.try_emplace(shard->sibling(0), candidates.size()); is_new) {
      // The parts of a GGUF model have no index: any one of them leads to the others.
      add(file.ends_with(".gguf") ? Kind::single : Kind::numbered, shard->unsharded(), file);
    } else {
      candidates[family->second].files.push_back(file);
    }
  }
  return candidates;
}

}  // namespace

Candidate candidate_of(const std::string& file, lens::FileTypes types) {
  Candidate candidate = candidate_named(file_names::is_index(file, types) ? Kind::index : Kind::single, file, types);
  candidate.files = {file};
  return candidate;
}

std::vector<Copies> sort_into_copies(const std::vector<std::string>& files, lens::FileTypes types) {
  std::vector<Candidate> candidates = candidates_among(files, types);
  std::ranges::sort(candidates, {}, loaders_order);
  std::vector<Copies> all;
  std::map<std::string, std::size_t> places;
  for (Candidate& candidate : candidates) {
    const Priority priority = priority_of(candidate);
    // "model.pkl" and "optimizer.bin" say nothing of what is in their namesakes.
    const std::string subject = subject_of(candidate);
    const bool stands_alone = priority >= Priority::arrays && candidate.kind == Kind::single;
    const auto [place, is_new] = places.try_emplace(stands_alone ? candidate.file() + '/' : subject, all.size());
    if (is_new) all.push_back({priority, subject, {}});
    all[place->second].candidates.push_back(std::move(candidate));
  }
  return all;
}

bool has_model_for_a_loader(const std::vector<std::string>& files, lens::FileTypes types) {
  return std::ranges::any_of(files, [&](const std::string& file) {
    if (file.find("rank") != file.npos || !(file_names::is_weights(file, types) || file_names::is_index(file, types)))
      return false;
    return priority_of(candidate_of(file, types)) <= Priority::indexed;
  });
}

bool has_hub_name(const Candidate& candidate) {
  return has_loaders_name(candidate) && !lens::has_word("consolidated adapter_model", candidate.stem);
}

bool is_torch_or_safetensors(const Candidate& candidate) {
  return place_in(preferred_extensions, candidate.extension) < preferred_extensions.size() && !candidate.is_foreign;
}

bool is_export_of(const Candidate& model, const Copies& other) {
  const Candidate& candidate = other.candidates.front();
  if (model.is_onnx() && candidate.is_onnx()) return false;
  // Exporters make "decoder_model_merged.onnx" and "net-int8.onnx" of a model. "vocoder.onnx" is something else.
  if (candidate.is_foreign) {
    return candidate.stem.find("model") != std::string::npos ||
           (!model.is_foreign && candidate.stem.starts_with(model.stem));
  }
  return has_loaders_name(model) && (candidate.extension == "gguf" || candidate.stem.starts_with("consolidated."));
}

bool is_keras_map(std::string_view file) { return file.ends_with(keras_map_ending); }

}  // namespace model_folder
