#include <algorithm>
#include <lens/sdk/command.hpp>
#include <lens/sdk/export.hpp>
#include <lens/vocabulary/tags.hpp>
#include <unordered_set>

#include "output.hpp"
#include "patterns.hpp"
#include "rescaling.hpp"
#include "rules_yaml.hpp"
#include "steps.hpp"

namespace lens::quant {
namespace {

// The search has a matcher of its own, for speed. The one that configs and --include use has the last word.
bool are_exact(const Session& session, const std::vector<std::string>& patterns, const Names& wanted,
               const Names& unwanted) {
  constexpr std::size_t max_globs = 256;
  Names globs;
  std::unordered_set<std::string_view> literals;
  for (const std::string& pattern : patterns) {
    if (pattern.find('*') == std::string::npos) {
      literals.insert(pattern);
    } else {
      globs.push_back(pattern);
    }
  }
  const auto is_matched = [&](std::string_view name) {
    return literals.contains(name) ||
           std::ranges::any_of(globs, [&](std::string_view glob) { return session.matches(glob, name); });
  };
  return globs.size() <= max_globs && std::ranges::all_of(wanted, is_matched) &&
         std::ranges::none_of(unwanted, is_matched);
}

std::vector<std::string> exact_patterns(const Session& session, const Names& wanted, const Names& unwanted) {
  constexpr std::size_t many_names = 2000;
  if (wanted.size() + unwanted.size() > many_names) {
    // Whatever the layer, then whatever the expert.
    for (const std::size_t kept_numbers : {0U, 1U}) {
      std::vector<std::string> guess = guess_patterns(wanted, unwanted, kept_numbers);
      if (are_exact(session, guess, wanted, unwanted)) return guess;
    }
  }
  std::vector<std::string> patterns = infer_patterns(wanted, unwanted);
  if (!are_exact(session, patterns, wanted, unwanted)) patterns.assign(wanted.begin(), wanted.end());
  return patterns;
}

// Base tensors that are not selected belong to no class, so no pattern may match them.
std::vector<std::string> patterns_of(const Session& session, const alignment::MappedSide& base,
                                     const std::vector<Entry>& entries, Status status) {
  Names wanted;
  std::unordered_set<std::uint64_t> members;
  for (const Entry& entry : entries) {
    if (entry.status != status) continue;
    wanted.push_back(entry.name());
    if (entry.base) members.insert(entry.base->index);
  }
  if (wanted.empty()) return {};
  Names unwanted;
  for (const alignment::Item& tensor : base.items) {
    if (!members.contains(tensor.index)) unwanted.push_back(tensor.name);
  }
  return exact_patterns(session, wanted, unwanted);
}

// Without its mapping, a sound GGUF file would seem to have lost every weight.
void require_gguf_mapping(const Input& base, const Input& other, const std::vector<Entry>& entries) {
  if (other.format() != "gguf" || base.format() == "gguf") return;
  const auto paired = std::ranges::count_if(entries, &Entry::is_paired);
  const auto count = [&](Status status) { return std::ranges::count(entries, status, &Entry::status); };
  if (paired >= count(Status::removed) || (paired > 0 && paired >= count(Status::added))) return;
  if (other.tensor_count() == 0) return;
  throw unsupported(other.name() + " has other names than its base. For a Hugging Face base, add --config lens:gguf");
}

// The same for the experts that MLX has stacked.
void require_mlx_mapping(const Input& other, const std::vector<Entry>& entries) {
  const auto has = [&](Status status, std::string_view word) {
    return std::ranges::any_of(entries, [&](const Entry& entry) {
      return entry.status == status && entry.name().find(word) != std::string::npos;
    });
  };
  if (has(Status::added, ".switch_mlp.") && has(Status::removed, ".experts."))
    throw unsupported(other.name() + " has its experts stacked, unlike its base. Add --config lens:mlx");
}

// The training state beside a model is not the quantizer's business.
alignment::MappedSide model_of(const Input& input) {
  alignment::MappedSide side(input);
  std::erase_if(side.items, [](const alignment::Item& item) { return item.is_side; });
  return side;
}

// Only the norms show a rescaling that no config declares, so they are read even if --include leaves them out.
std::vector<Entry> with_all_norms(const Inputs& inputs, alignment::MappedSide base, const alignment::MappedSide& other,
                                  std::vector<Entry> entries) {
  for (alignment::Item& item : base.items) item.is_included = true;
  std::unordered_set<std::uint64_t> compared;
  for (const Entry& entry : entries) {
    if (entry.base) compared.insert(entry.base->index);
  }
  std::vector<alignment::Match> matches = alignment::match(base.items, other.items);
  std::erase_if(matches, [&](const alignment::Match& match) {
    return !match.has_both() || compared.contains(match.base) ||
           alignment::classified(base, other, match).bucket() != bucket::norm_scale;
  });
  Outcome norms;
  norms.entries = sort_tensors(base, other, matches);
  if (!norms.entries.empty()) measure(inputs, norms);
  for (const alignment::Match& match : matches) {
    inputs.base.select(base.stored(match.base), false);
    inputs.other.select(other.stored(match.other), false);
  }
  entries.insert(entries.end(), norms.entries.begin(), norms.entries.end());
  return entries;
}

class Command {
 public:
  static CommandSpec spec() {
    return {
        .id = "quant",
        .operands = "BASE QUANTIZED",
        .summary = "What was quantized, kept or downcast, and at what cost?",
        .examples =
            "  lens quant model/ model-nvfp4/\n"
            "  lens quant hf://owner/name hf://owner/name-GPTQ --headers-only\n"
            "  lens quant model/ model-Q4_K_M.gguf --config lens:gguf\n"
            "  lens quant model/ model-fp8/ --include '**.mlp.**' --tensors\n",
        .metrics = metric_specs(),
        .rules_yaml = rules_yaml,
    };
  }

  void configure(const ConfigNode& section) {
    section.allow_keys("rename transforms");
    mapping_.read(section);
  }

  void run(const Session& session) {
    const Inputs inputs = Inputs::open(session, "quant compares exactly two checkpoints: lens quant BASE QUANTIZED");
    lists_all_ = session.flags().flag("verbose") || session.flags().flag("tensors");
    outcome_.base_name = inputs.base.name();
    outcome_.other_name = inputs.other.name();
    outcome_.is_headers_only = session.flags().flag("headers-only");

    alignment::MappedSide ours = model_of(inputs.base);
    alignment::MappedSide theirs = model_of(inputs.other);
    outcome_.entries = sort_tensors(ours, theirs, mapping_.align(ours, theirs));
    if (mapping_.is_empty()) require_gguf_mapping(inputs.base, inputs.other, outcome_.entries);
    require_mlx_mapping(inputs.other, outcome_.entries);
    for (std::size_t status = 0; status < status_names.size(); ++status) {
      outcome_.patterns.at(status) = patterns_of(session, ours, outcome_.entries, static_cast<Status>(status));
    }
    const Measurement measurement = measure(inputs, outcome_);
    outcome_.rescaling = rescaling_of(outcome_.entries);
    if (outcome_.rescaling == Rescaling::none && !std::ranges::all_of(ours.items, &alignment::Item::is_included)) {
      outcome_.rescaling = rescaling_of(with_all_norms(inputs, ours, theirs, outcome_.entries));
    }
    judge(inputs, outcome_, measurement);
  }

  std::string verdict() { return verdict_of(outcome_); }
  void write_text(Screen& screen) { quant::write_text(outcome_, lists_all_, screen); }
  void write_json(Json& json) { quant::write_json(outcome_, json); }
  void write_table(Json& rows) { quant::write_table(outcome_, rows); }

 private:
  alignment::Mapping mapping_;
  bool lists_all_ = false;
  Outcome outcome_;
};

}  // namespace
}  // namespace lens::quant

LENS_PLUGIN("quant", "Tells what a quantizer did to each tensor, and measures the error",
            lens::command<lens::quant::Command>())
