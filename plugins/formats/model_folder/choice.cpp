#include "choice.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <tuple>

#include <lens/sdk/tensor.hpp>

#include "common/file_names/file_names.hpp"

namespace model_folder {
namespace {

using Kind = Candidate::Kind;

// In the order in which loaders try them.
constexpr std::array<std::string_view, 7> standard_names{
    "model.safetensors",           "pytorch_model.bin",         "diffusion_pytorch_model.safetensors",
    "diffusion_pytorch_model.bin", "adapter_model.safetensors", "adapter_model.bin",
    "consolidated.safetensors"};

constexpr std::string_view keras_map_ending = ".weights.json";

constexpr std::array<std::string_view, 5> preferred_extensions{"safetensors", "bin", "pt", "pth", "ckpt"};

template <class Range>
std::size_t place_in(const Range& range, std::string_view text) {
  return static_cast<std::size_t>(std::ranges::find(range, text) - range.begin());
}

std::size_t standard_rank(const Candidate& candidate) {
  return place_in(standard_names, candidate.stem + '.' + candidate.extension);
}

bool is_standard(const Candidate& candidate) { return standard_rank(candidate) < standard_names.size(); }

bool is_torch_or_safetensors(const Candidate& candidate) {
  return place_in(preferred_extensions, candidate.extension) < preferred_extensions.size();
}

// Formats that no bundled plugin reads.
bool is_export(const Candidate& candidate) { return lens::has_word("onnx msgpack", candidate.extension); }

bool is_better_format(const Candidate& best, const Candidate& next) {
  if (best.extension == "safetensors") return next.extension != best.extension;
  if (is_torch_or_safetensors(best)) return !is_torch_or_safetensors(next);
  return !is_export(best) && is_export(next);
}

// Takes stem, variant and extension from the dot-separated parts of a name, which tools order differently.
Candidate candidate_named(Kind kind, std::string_view name) {
  Candidate candidate{kind, {}};
  if (name.ends_with(".tar")) name.remove_suffix(4);
  for (std::size_t dot = name.rfind('.'); dot != std::string_view::npos; dot = name.rfind('.')) {
    const std::string_view part = name.substr(dot + 1);
    if (lens::has_word("fp32 fp16 bf16 fp8 ema non_ema", part)) {
      candidate.variant = part;
    } else if (candidate.extension.empty()) {
      if (file_names::is_weights(name)) candidate.extension = part;
    } else {
      break;
    }
    name.remove_suffix(part.size() + 1);
  }
  candidate.stem = name;
  return candidate;
}

int tier(const Candidate& candidate) {
  if (is_trainer_state(candidate.files.front())) return 5;
  if (is_sideline(candidate.extension)) return 4;
  // llama.cpp keeps a model's image encoder in a file of its own.
  if (candidate.extension == "gguf" && candidate.stem.find("mmproj") != std::string::npos) return 4;
  return (candidate.kind == Kind::index ? 0 : 2) + (is_standard(candidate) ? 0 : 1);
}

auto sort_key(const Candidate& candidate) {
  return std::make_tuple(tier(candidate), !candidate.variant.empty(), standard_rank(candidate),
                         place_in(preferred_extensions, candidate.extension), is_export(candidate), candidate.kind,
                         candidate.files.front());
}

}  // namespace

bool is_sideline(std::string_view file) {
  return lens::has_word("pkl joblib npy npz", file.substr(file.rfind('.') + 1));
}

bool is_keras_map(std::string_view file) { return file.ends_with(keras_map_ending); }

bool is_trainer_state(const std::string& file) {
  constexpr std::array starts{"optimizer", "scheduler", "scaler", "training_args", "rng_state", "random_states"};
  return std::ranges::any_of(starts, [&](const char* start) { return file.starts_with(start); });
}

std::vector<Candidate> rank_candidates(const std::vector<std::string>& files) {
  std::vector<Candidate> candidates;
  std::map<std::string, std::size_t> families;
  const auto add = [&](Kind kind, std::string_view name, const std::string& file) {
    candidates.emplace_back(candidate_named(kind, name)).files = {file};
  };
  for (const std::string& file : files) {
    if (file_names::is_index(file)) add(Kind::index, file, file);
    if (!file_names::is_weights(file)) continue;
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
  std::ranges::sort(candidates, {}, sort_key);
  // A rival of another name goes second, where `clearly_beats` meets it.
  if (!candidates.empty() && !is_standard(candidates.front())) {
    std::stable_partition(candidates.begin() + 1, candidates.end(),
                          [&](const Candidate& other) { return !clearly_beats(candidates.front(), other); });
  }
  return candidates;
}

bool clearly_beats(const Candidate& best, const Candidate& next) {
  if (tier(best) < tier(next) || is_standard(best)) return true;
  return best.stem == next.stem && (best.variant != next.variant || is_better_format(best, next));
}

bool may_stand_in_for(const Candidate& other, const Candidate& index) {
  if (!is_standard(other)) return false;
  return standard_rank(other) < standard_rank(index) ||
         (standard_rank(other) == standard_rank(index) && other.variant != index.variant);
}

}  // namespace model_folder
