// `lens logits`: do two models predict the same?
#include <lens/sdk/command.hpp>
#include <lens/sdk/export.hpp>

#include "analyzer.hpp"
#include "lib/alignment/inputs.hpp"
#include "outputs.hpp"
#include "pairing.hpp"
#include "rules_yaml.hpp"

namespace lens::logits {
namespace {

class Logits {
 public:
  static CommandSpec spec() {
    return {
        .id = "logits",
        .operands = "REFERENCE OTHER",
        .summary = "Do two models predict the same?",
        .examples =
            "  lens logits reference.pt converted.safetensors\n"
            "  lens logits f32.pt bf16.pt --tolerance 0.02 --max-kl 0.05\n"
            "  lens logits outputs.pt padded.pt --tensor scores --trim-vocab\n",
        .options = {{"tensor", LENS_OPTION_TEXT, "NAME", "the logits, if a file has several tensors; A,B names each"},
                    {"tolerance", LENS_OPTION_NUMBER, "X", "the share of top tokens that may differ (default 0.1)"},
                    {"max-kl", LENS_OPTION_NUMBER, "X", "the largest KL that a position may have, in nats"},
                    {"trim-vocab", LENS_OPTION_BOOLEAN, "", "cut the larger vocabulary to the size of the smaller"}},
        .rules_yaml = rules_yaml};
  }

  void configure(const ConfigNode& section) {
    section.allow_keys("tolerance max_kl tensor trim_vocab");
    Limits& limits = outcome_.limits;
    if (const auto node = section.find("tolerance")) {
      limits.tolerance = node->number();
      if (!(limits.tolerance >= 0 && limits.tolerance <= 1)) throw node->error("tolerance is a share, from 0 to 1");
    }
    if (const auto node = section.find("max_kl")) {
      limits.max_kl = node->number();
      if (!(*limits.max_kl >= 0)) throw node->error("max_kl must be 0 or more");
    }
    if (const auto node = section.find("tensor")) tensor_names_ = node->text();
    if (const auto node = section.find("trim_vocab")) trim_vocabulary_ = node->boolean();
  }

  void run(const Session& session) {
    read_flags(session.flags());
    const auto inputs = alignment::Inputs::open(session, "give two files of saved logits: lens logits REFERENCE OTHER");
    if (const auto pair = choose_tensors(inputs.base, inputs.other, tensor_names_)) compare(inputs, *pair);
    if (const char* reason = why_nothing_was_compared(session)) inputs.prevent_pass(reason);
  }

  [[nodiscard]] std::string verdict() const { return verdict_of(outcome_); }
  void write_text(Screen& screen) const { print(outcome_, verbose_, screen); }
  void write_json(Json& json) const { write_report(outcome_, json); }
  void write_table(Json& rows) const { write_rows(outcome_, rows); }

 private:
  void read_flags(const Options& flags) {
    Limits& limits = outcome_.limits;
    if (flags.find("tolerance")) limits.tolerance = flags.number("tolerance");
    if (limits.tolerance > 1)
      throw unsupported("--tolerance is a share, from 0 to 1: 0.05 allows 5% of the positions.");
    if (flags.find("max-kl")) limits.max_kl = flags.number("max-kl");
    if (const auto names = flags.find("tensor")) tensor_names_ = *names;
    trim_vocabulary_ = trim_vocabulary_ || flags.flag("trim-vocab");
    verbose_ = flags.flag("verbose");
  }

  void compare(const alignment::Inputs& inputs, Pair pair) {
    const auto& [session, reference, other] = inputs;
    outcome_.reference = describe(reference, pair.base);
    outcome_.other = describe(other, pair.other);
    outcome_.shape = common_shape(outcome_.reference, outcome_.other, trim_vocabulary_);
    pair.base = seen_as(reference, pair.base, outcome_.shape);
    pair.other = seen_as(other, pair.other, outcome_.shape);

    const Comparison comparison = session.compare(reference, other, analyzer_id, {pair}, LENS_COMPARE_FOR_RULES);
    if (!comparison.was_compared(0)) return;
    outcome_.summary = Summary::from_bytes(comparison.detail(0));
    for (const Finding& finding : findings_of(outcome_)) comparison.add(finding);
    comparison.judge();
  }

  [[nodiscard]] const char* why_nothing_was_compared(const Session& session) const {
    if (session.flags().flag("headers-only"))
      return "the shapes fit, but --headers-only compares no logits. Run without it.";
    if (!outcome_.has_compared()) return "no position has usable logits in both files, so nothing was compared.";
    return outcome_.shape.back() == 1 ? "single scores have no softmax to compare. Use `lens diff`." : nullptr;
  }

  Outcome outcome_;
  std::optional<std::string> tensor_names_;
  bool trim_vocabulary_ = false;
  bool verbose_ = false;
};

}  // namespace
}  // namespace lens::logits

LENS_PLUGIN("logits", "Compares the predictions of two models", lens::command<lens::logits::Logits>(),
            lens::analyzer<lens::logits::Predictions>())
