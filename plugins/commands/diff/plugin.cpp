#include <lens/sdk/command.hpp>
#include <lens/sdk/export.hpp>

#include "constants.hpp"
#include "factors.hpp"
#include "output.hpp"
#include "row_order.hpp"
#include "rules_yaml.hpp"
#include "steps.hpp"

namespace lens::diff {
namespace {

class Command {
 public:
  static CommandSpec spec() {
    return {
        .id = "diff",
        .operands = "BASE OTHER",
        .summary = "Do these two hold the same weights? If not, where and why?",
        .examples =
            "  lens diff checkpoint/ export/model.safetensors\n"
            "  lens diff model.pth model-bf16.safetensors --allow cast\n"
            "  lens diff original/ converted/ --config lens:conversion\n"
            "  lens diff base/ merged/ --adapter adapter/\n",
        .options =
            {{"atol", LENS_OPTION_NUMBER, "X", "absolute tolerance (default 1e-8)"},
             {"rtol", LENS_OPTION_NUMBER, "X", "tolerance relative to the other's value (default 1e-5)"},
             {"allow", LENS_OPTION_TEXT, "EXPLANATION,...",
              "differences to accept: cast, transposed, rotary-order, offset, scaled, renamed, swapped, permuted"},
             {"adapter", LENS_OPTION_TEXT, "ADAPTER", "compare OTHER with the base plus this LoRA adapter"},
             {"adapter-scale", LENS_OPTION_TEXT, "X", "the weight that the adapter was merged with (default 1)"}},
        .rules_yaml = rules_yaml,
        .section = "diff module_renames",
    };
  }

  void configure(const ConfigNode& sections) {
    if (const auto own = sections.find("diff")) settings_.read(*own);
    if (const auto renames = sections.find(adapter::renames_section))
      adapter::read_renames(*renames, settings_.module_renames);
  }

  void run(const Session& session) {
    settings_.read(session.flags());
    is_verbose_ = session.flags().flag("verbose");
    outcome_ = compare(session, settings_);
  }

  std::string verdict() { return verdict_of(outcome_); }
  void write_text(Screen& screen) { diff::write_text(outcome_, is_verbose_, screen); }
  void write_json(Json& json) { diff::write_json(outcome_, json); }
  void write_table(Json& rows) { diff::write_table(outcome_, rows); }

 private:
  Settings settings_;
  bool is_verbose_ = false;
  Outcome outcome_;
};

}  // namespace
}  // namespace lens::diff

LENS_PLUGIN("diff", "Compares two checkpoints element by element, and explains the mistakes of a conversion",
            lens::command<lens::diff::Command>(), lens::analyzer<lens::diff::ConstantFinder>(),
            lens::analyzer<lens::diff::OrderFinder>(), lens::analyzer<lens::diff::Replayer>(),
            lens::analyzer<lens::diff::ValueReader>())
