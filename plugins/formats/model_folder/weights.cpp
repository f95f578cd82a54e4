#include "weights.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include <lens/sdk/tensor.hpp>

#include "alternatives.hpp"
#include "lib/file_names/file_names.hpp"
#include "packed.hpp"

namespace model_folder {
namespace {

bool has_format(const Folder& folder, const std::string& file) {
  try {
    return folder.catalog().has_format(folder.path_of(file));
  } catch (const lens::Error& error) {
    // A pipe or a link to nowhere is no sign of weights.
    if (error.status() == LENS_UNSUPPORTED || error.status() == LENS_NOT_FOUND) return false;
    throw;
  }
}

class WeightFiles {
 public:
  WeightFiles(Folder& folder, const WeightsPlan& plan) : folder_(folder), plan_(plan), types_(folder.file_types()) {
    summary_.model = plan.has_model;
    summary_.loaded.prefix = plan.place.prefix;
  }

  Summary add() {
    Names files = folder_.files_left();
    const Names raw = take_raw_data(files);
    std::vector<Copies> all = sort_into_copies(files, types_);
    if (!plan_.declared_file.empty() && !plan_.has_model) put_declared_first(all);
    if (!plan_.has_model && !all.empty() && may_be_the_model(all.front())) add_model(all);
    for (Copies& copies : all) add_beside(copies);
    for (Copies& copies : sort_into_copies(raw, types_)) add_beside(copies);
    // Statistics in a pickle are no model, of which an archive could be a copy.
    const bool has_weights = summary_.model && !(model_ && model_->holds_arrays);
    for (const std::string& file : folder_.files_left()) {
      if (is_packed_checkpoint(folder_, file)) add_packed(file, has_weights);
    }
    for (const std::string& file : folder_.files_left()) {
      if (types_.is(file, LENS_TYPE_RUNTIME)) add_runtime_file(file);
    }
    return summary_;
  }

 private:
  // An ONNX model may keep its values in a "weights.bin", so such files wait until it has claimed them.
  Names take_raw_data(Names& files) const {
    Names raw;
    const auto is_onnx = [](const std::string& file) { return file.ends_with(".onnx"); };
    if (std::ranges::none_of(files, is_onnx) || has_model_for_a_loader(files, types_)) return raw;
    std::erase_if(files, [&](const std::string& file) {
      if (!file.ends_with(".bin") || has_format(folder_, file)) return false;
      raw.push_back(file);
      return true;
    });
    return raw;
  }

  // What is left of a PyTorch trainer's save that has lost its model must not stand in for it.
  [[nodiscard]] bool may_be_the_model(const Copies& copies) const {
    if (copies.priority < Priority::attachment) return true;
    if (copies.priority == Priority::trainer_state) return false;
    if (copies.priority == Priority::arrays && lens::has_word("model weights params checkpoint", copies.subject))
      return true;
    return std::ranges::none_of(folder_.files(), [&](const std::string& file) {
      return file_names::is_trainer_state(file) && !file_names::holds_arrays(file, types_) &&
             (file_names::is_weights(file, types_) || file == trainer_state_file);
    });
  }

  void report_empty(const std::string& file) const {
    folder_.catalog().add(lens::Finding{.rule = lens::rule_id::no_tensors,
                                        .message = fmt::format("{} is well formed, but holds no weights.", file),
                                        .file = folder_.name_of(file)});
  }

  void put_declared_first(std::vector<Copies>& all) {
    const std::string& file = plan_.declared_file;
    const bool is_allowed =
        stays_inside(file) &&
        (file.ends_with(".safetensors") || file.ends_with(".safetensors.index.json") || file == "adapter_model.bin");
    if (!is_allowed || !folder_.open(file)) {
      folder_.catalog().add(lens::Finding{
          .rule = is_allowed ? lens::rule_id::missing_shard : lens::rule_id::malformed,
          .message =
              fmt::format("config.json has transformers_weights = '{}', which is {}.", file.substr(0, file.find('?')),
                          is_allowed ? "absent" : "no safetensors file or index inside its folder"),
          .advice = "Fetch that file, or correct the key in config.json.",
          .file = folder_.name_of("config.json")});
      summary_.model = true;
      return;
    }
    Copies model{Priority::loaders_name, "model", {candidate_of(file, types_)}};
    for (Copies& copies : all) {
      std::erase_if(copies.candidates, [&](const Candidate& candidate) { return candidate.file() == file; });
      if (copies.subject != model.subject || copies.priority >= Priority::arrays) continue;
      std::ranges::move(std::exchange(copies.candidates, {}), std::back_inserter(model.candidates));
    }
    std::erase_if(all, [](const Copies& copies) { return copies.candidates.empty(); });
    all.insert(all.begin(), std::move(model));
  }

  void add_model(std::vector<Copies>& all) {
    const Candidate& best = all.front().candidates.front();
    Names models{best.file()};
    for (std::size_t i = 1; i < all.size() && all[i].priority == all.front().priority; ++i) {
      if (!is_export_of(best, all[i])) models.push_back(all[i].candidates.front().file());
    }
    if (models.size() > 1 && all.front().priority != Priority::loaders_name) {
      summary_.model = true;
      // A model is exported in pieces, such as an encoder and a decoder.
      if (!plan_.is_target || best.is_onnx()) return;
      throw lens::unsupported(
          fmt::format("{} holds several checkpoints: {}. Name the ones to check, or add --recursive to `lens analyze`.",
                      folder_.name(), listed(models)));
    }
    Place place = plan_.place;
    summary_.loaded.has_model =
        (has_hub_name(best) && best.kind != Candidate::Kind::numbered) || best.file() == plan_.declared_file;
    place.has_hub_loader = plan_.names_a_class && summary_.loaded.has_model;
    const Content content = add_copies(all.front(), place);
    model_ = all.front().candidates.front();
    const bool promises_weights = all.front().priority <= Priority::indexed && !plan_.place.is_side;
    const bool is_empty =
        promises_weights ? content != Content::weights : plan_.is_target && content == Content::nothing;
    if (is_empty) report_empty(model_->file());
    summary_.model = is_empty || content == Content::weights;
    summary_.trainer_state = content == Content::side_file;
  }

  void add_beside(Copies& copies) {
    drop_entered(copies.candidates);
    if (copies.candidates.empty()) return;
    if (model_ && is_export_of(*model_, copies)) {
      for (const Candidate& candidate : copies.candidates) enter_alternative(candidate, *model_);
      return;
    }
    const Candidate& first = copies.candidates.front();
    const bool is_state = copies.priority == Priority::trainer_state;
    // FSDP's copy of the weights is for resuming.
    const bool is_side =
        is_state ||
        (summary_.model && (copies.priority == Priority::arrays || copies.subject.starts_with("model_fsdp")));
    // "model." would be taken for the start of the model's own names.
    const bool is_free = first.stem != "model" && prefixes_.insert(first.stem).second;
    const Content content = add_copies(
        copies, {plan_.place.prefix + (is_free ? first.stem : first.file()) + '.', plan_.place.is_side || is_side});
    summary_.trainer_state |= is_state;
    summary_.model |= copies.priority < Priority::attachment && content == Content::weights;
    // A pickle may hold settings instead.
    if (content == Content::nothing && !is_side && first.extension == "safetensors") report_empty(first.file());
  }

  // Reads the copy that a loader takes, and leaves it first.
  Content add_copies(Copies& copies, const Place& place) {
    std::vector<Candidate>& candidates = copies.candidates;
    // A download of one variant brings the plain index along, and is loaded by naming the variant.
    const Candidate& first = candidates.front();
    const auto variant = std::ranges::find_if(candidates, [&](const Candidate& other) {
      return other.variant != first.variant && other.kind != Candidate::Kind::numbered && !is_orphaned(folder_, other);
    });
    if (variant != candidates.end() && is_orphaned(folder_, first)) std::iter_swap(candidates.begin(), variant);

    const Candidate& taken = candidates.front();
    if (copies.priority == Priority::adapter) summary_.loaded.adapter_prefix = place.prefix;
    const Content content = add_candidate(folder_, taken, place);
    for (std::size_t i = 1; i < candidates.size(); ++i) {
      Candidate& other = candidates[i];
      std::erase_if(other.files, [&](const std::string& file) { return folder_.is_entered(file); });
      if (other.files.empty()) continue;
      enter_alternative(other, taken);
      compare_with_alternative(folder_, taken, other);
    }
    return content;
  }

  void enter_alternative(const Candidate& other, const Candidate& taken) {
    const std::string reason = fmt::format("the loader takes {}", taken.file());
    Names files = other.files;
    if (other.kind == Candidate::Kind::index)
      std::ranges::copy(weight_files_of(folder_, other), std::back_inserter(files));
    for (const std::string& file : files) {
      if (folder_.has_file(file)) folder_.enter(file, LENS_FILE_ALTERNATIVE, reason);
    }
  }

  void add_runtime_file(const std::string& file) {
    if (summary_.model) return folder_.enter(file, LENS_FILE_ALTERNATIVE, "an export for another runtime");
    folder_.enter(file, LENS_FILE_PART, "no plugin reads it");
    folder_.catalog().add_unchecked(fmt::format(
        "{} holds weights in a format that lens does not read. Export them as safetensors, or name the other files.",
        folder_.name_of(file)));
    summary_.model = true;
  }

  void add_packed(const std::string& file, bool has_weights) {
    const std::string inner(unpacked_weights(file, types_));
    const bool is_further_part =
        !inner.empty() && !folder_.has_file(inner) && !(model_ && candidate_of(inner, types_).stem == model_->stem);
    if (has_weights && !is_further_part)
      return folder_.enter(file, LENS_FILE_ALTERNATIVE, "an archive, which no loader unpacks");
    folder_.enter(file, LENS_FILE_PART, "an archive");
    folder_.catalog().add_unchecked(folder_.name_of(file) +
                                    " is an archive, and a checkpoint of its own. Name it as a target, or use "
                                    "--recursive. If it lies in another archive, unpack that first.");
    summary_.model = true;
  }

  // An index, or a file read earlier, may have claimed them.
  void drop_entered(std::vector<Candidate>& candidates) const {
    for (Candidate& candidate : candidates) {
      std::erase_if(candidate.files, [&](const std::string& file) { return folder_.is_entered(file); });
    }
    std::erase_if(candidates, [](const Candidate& candidate) { return candidate.files.empty(); });
  }

  Folder& folder_;
  const WeightsPlan& plan_;
  lens::FileTypes types_;
  Summary summary_;
  std::optional<Candidate> model_;
  std::set<std::string> prefixes_;
};

// A folder with more holds data.
constexpr std::size_t max_odd_names = 64;

// These are not opened. That saves a request for each, and some data sets are HDF5, with NaN for missing values.
bool is_text_or_data(std::string_view file) {
  constexpr std::string_view endings =
      "md rst txt pdf html htm css js xml json jsonl yaml yml toml ini cfg csv tsv log out err lock py ipynb sh jinja "
      "tiktoken png jpg jpeg gif svg webp wav mp3 flac ogg mp4 webm parquet arrow nc nc4 cdf mat h5ad loom "
      "license licence notice readme";
  return lens::has_word(endings, lens::lowered(last_part(file))) || file.find("tfevents") != file.npos;
}

// "model.safetensors.corrupt", "model.bak", or what a download has left.
bool is_put_aside(std::string_view file, lens::FileTypes types) {
  if (lens::has_word("gz z bz2 xz lzma lz4", last_part(file))) return false;
  const std::string_view before_ending = file.substr(0, file.rfind('.'));
  const std::string_view before_mark = file.substr(0, file.find_first_of("_-~ ", before_ending.size()));
  return lens::has_word("bak backup old orig", last_part(file)) || file.ends_with('~') ||
         file_names::is_weights(before_ending, types) || file_names::is_weights(before_mark, types) ||
         file_names::promises_checkpoint(file, types);
}

Names odd_names(const Folder& folder) {
  Names files = folder.files_left();
  std::erase_if(
      files, [&](const std::string& file) { return is_text_or_data(file) || is_put_aside(file, folder.file_types()); });
  return files;
}

}  // namespace

Summary add_weights(Folder& folder, const WeightsPlan& plan) { return WeightFiles(folder, plan).add(); }

bool has_unknown_files(const Folder& folder) { return !odd_names(folder).empty(); }

void add_odd_names(Folder& folder, const Place& place) {
  const Names files = odd_names(folder);
  if (files.size() > max_odd_names) return;
  std::vector<char> is_read(files.size());
  folder.catalog().for_each(files.size(), [&](std::size_t i) { is_read[i] = has_format(folder, files[i]); });
  for (std::size_t i = 0; i < files.size(); ++i) {
    if (is_read[i] == 0 || folder.is_entered(files[i])) continue;
    add_candidate(folder, candidate_of(files[i], folder.file_types()),
                  {.prefix = place.prefix + files[i] + '.', .is_side = true});
  }
}

}  // namespace model_folder
