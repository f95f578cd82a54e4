// Holds LoRA adapters against their configs and their bases. Reads no weights.
#include <lens/sdk/export.hpp>
#include <lens/vocabulary/metadata.hpp>
#include <lens/vocabulary/tags.hpp>

#include "fit.hpp"
#include "lib/adapters/lora.hpp"

namespace lens::adapter {
namespace {

using Group = std::vector<const Member*>;

// All adapters of one checkpoint.
class Checker {
 public:
  Checker(Checkpoint& checkpoint, std::span<const Rename> renames)
      : checkpoint_(checkpoint), renames_(renames), documents_(checkpoint.documents()), members_(checkpoint.members()) {
    for (const Member& member : members_) {
      if (is_model_tensor(member) && member.part_of() == unknown) groups_[member.prefix()].push_back(&member);
    }
    const std::optional<Checkpoint> given = checkpoint.base();
    if (!given) return;
    base_members_ = given->members();
    Group weights;
    for (const Member& member : base_members_) {
      if (is_model_tensor(member) && member.bucket() != bucket::adapter && !member.prefix().ends_with(beside_prefix))
        weights.push_back(&member);
    }
    const std::vector<Document> documents = given->documents();
    given_.emplace(weights, "", document_at(documents, document_name::config, ""), renames);
    is_base_an_adapter_ = document_at(documents, document_name::adapter_config, "").type() == json_walk::Type::object;
  }

  void check() {
    if (is_base_an_adapter_) {
      checkpoint_.add_unchecked("--base names an adapter. Name the adapter as the target, and its model with --base.");
      given_.reset();
    }
    std::map<std::string_view, const Document*> configs;
    for (const Document& document : documents_) {
      if (document.name == document_name::adapter_config) configs.emplace(document.prefix, &document);
    }
    bool has_adapter = !configs.empty();
    for (const auto& [prefix, group] : groups_) {
      if (const auto config = configs.find(prefix); config != configs.end()) {
        check_with_config(group, *config->second);
      } else if (std::ranges::any_of(group, [](const Member* one) { return one->bucket() == bucket::adapter; })) {
        has_adapter |= check_without_config(group);
      }
    }
    if (given_ && !has_adapter && !groups_.empty()) {
      checkpoint_.add_unchecked(
          "--base is for a LoRA adapter, and the target holds none. To compare two models, use `lens diff`.");
    }
  }

 private:
  // That of an adapter which lies in its base's folder.
  static constexpr std::string_view beside_prefix = "adapter_model.";

  void check_with_config(const Group& group, const Document& document) {
    Report report(checkpoint_, document);
    Json config = Json::parse(document.json);
    if (const auto refusal = refusal_of(config)) {
      report.add_beside({rule_id::config_mismatch, "config", "PEFT refuses such a config.", use_the_runs_config},
                        *group.front(), fmt::format("{} {}", refusal->key, refusal->why));
      report.not_checked(fmt::format("the tensors, since PEFT refuses {}", refusal->key));
    } else if (const char* key = variant_of(config)) {
      const std::string why = fmt::format("since {} makes it something else than plain LoRA", key);
      report.not_checked("the tensors, " + why);
      leave_undecided(document, why);
    } else {
      check_lora(group, document, Settings(std::move(config)), report);
    }
    report.publish();
  }

  void check_lora(const Group& group, const Document& document, const Settings& settings, Report& report) {
    const std::string_view library = settings.config["auto_mapping"]["parent_library"].text();
    const bool is_custom =
        !library.empty() && !has_word("transformers diffusers peft torch", library.substr(0, library.find('.')));
    const Contents contents(group, is_custom);
    check_declared(contents, settings, *group.front(), report);
    if (contents.pairs.empty()) return;

    std::string_view folder = document.prefix;
    const bool is_beside = folder.ends_with(beside_prefix);
    if (is_beside) folder.remove_suffix(beside_prefix.size());
    const auto tokens = document_at(documents_, document_name::tokenizer, folder)["size"].integer();
    const Adapter adapter{contents, &settings, static_cast<std::uint64_t>(tokens.value_or(0))};
    if (given_) return leave_undecided(document, check_fit(adapter, *given_, report));
    Json config = is_beside ? document_at(documents_, document_name::config, folder) : Json();
    if (!config || !groups_.contains(folder))
      return report.not_checked("widths, and modules that have no tensor at all. These need --base");
    Base base(groups_.at(folder), folder, std::move(config), renames_);
    if (const std::string why = check_fit(adapter, base, report); !why.empty())
      report.not_checked("whether it fits the model beside it, " + why);
  }

  // False if it has no pairs.
  bool check_without_config(const Group& group) {
    const Contents contents(group, false);
    if (contents.pairs.empty()) return false;
    const std::optional<Place> place = checkpoint_.locate(*contents.pairs.front().first, 0);
    const Document document{.name = {}, .prefix = {}, .file = place ? place->file : "", .json = {}};
    Report report(checkpoint_, document);
    // A model may have pairs of its own, and one of its shards may end between two halves.
    const bool is_model = std::ranges::any_of(contents.replacements, [](const Replacement& one) {
      return one.tensor->bucket() == bucket::kernel && leaf_of(one.path) == "weight" && layer_path(one.path);
    });
    if (!is_model) {
      check_halves(contents, report);
      if (own_name(*contents.pairs.front().first).starts_with(peft_prefix))
        report.not_checked("ranks and targets. PEFT needs adapter_config.json, which lens reads if a folder is named");
    }
    if (given_) leave_undecided(document, check_fit({contents, nullptr, 0}, *given_, report));
    report.publish();
    return true;
  }

  void leave_undecided(const Document& document, std::string_view why) {
    if (given_ && !why.empty())
      checkpoint_.add_unchecked(fmt::format("cannot tell whether {} fits --base, {}.",
                                            document.file.empty() ? "the adapter" : document.file, why));
  }

  Checkpoint& checkpoint_;
  std::span<const Rename> renames_;
  std::vector<Document> documents_;
  std::vector<Member> members_;
  std::map<std::string_view, Group> groups_;  // by prefix
  std::vector<Member> base_members_;
  std::optional<Base> given_;
  bool is_base_an_adapter_ = false;
};

class Adapters : public HeaderAnalyzer {
 public:
  static AnalyzerSpec spec() {
    return {.id = "adapter",
            .description = "LoRA adapters that do not fit their config or their base",
            .tags = {tag::packed},
            .flags = LENS_ANALYZER_TAKES_BASE,
            .section = renames_section};
  }

  void configure(const ConfigNode& section) { read_renames(section, renames_); }

  void finish_checkpoint(Checkpoint& checkpoint) const {
    const auto is_adapter = [](const Tensor& tensor) { return tensor.bucket() == bucket::adapter; };
    const auto is_config = [](const Document& document) { return document.name == document_name::adapter_config; };
    if (checkpoint.base() || std::ranges::any_of(checkpoint.documents(), is_config) ||
        std::ranges::any_of(checkpoint.tensors(), is_adapter))
      Checker(checkpoint, renames_).check();
  }

 private:
  std::vector<Rename> renames_;
};

}  // namespace
}  // namespace lens::adapter

LENS_PLUGIN("adapter", "Checks that LoRA adapters will load", lens::analyzer<lens::adapter::Adapters>())
