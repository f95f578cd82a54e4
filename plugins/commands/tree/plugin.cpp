#include <lens/sdk/command.hpp>
#include <lens/sdk/export.hpp>

#include "output.hpp"

namespace lens::tree {
namespace {

Arrangement arrangement_of(const Options& flags) {
  Arrangement arrangement{.folds = !flags.flag("unfold")};
  if (flags.find("depth")) {
    const double depth = flags.number("depth");
    if (depth != std::floor(depth)) throw unsupported("--depth takes a whole number of levels, such as --depth 2");
    arrangement.depth = static_cast<std::size_t>(std::min<double>(depth, max_segments));
  }
  return arrangement;
}

class Command {
 public:
  static CommandSpec spec() {
    return {
        .id = "tree",
        .operands = "TARGET",
        .summary = "What is in it, and where do the bytes go? Reads no weights.",
        .examples =
            "  lens tree model.safetensors\n"
            "  lens tree hf://owner/name --depth 2\n"
            "  lens tree checkpoint/ --include '**.layers.3.**' --unfold\n",
        .options = {{"depth", LENS_OPTION_NUMBER, "N", "show N levels, however many lines that takes"},
                    {"unfold", LENS_OPTION_BOOLEAN, "", "list each layer, even if it is like the others"}},
        .flags = LENS_COMMAND_READS_NO_WEIGHTS,
    };
  }

  void run(const Session& session) {
    const std::vector<std::string> targets = session.operands();
    if (targets.size() != 1) throw unsupported("tree shows exactly one checkpoint: lens tree TARGET");
    const Options flags = session.flags();
    const Arrangement arrangement = arrangement_of(flags);
    detail_.is_verbose = flags.flag("verbose");
    detail_.fits_screen = arrangement.folds && !flags.find("depth") && !detail_.is_verbose;

    const Input input = session.open(targets.front());
    contents_.format = input.format();
    contents_.metadata = input.facts();
    contents_.weights = selected_weights(input);
    contents_.root = arrange(contents_.weights, arrangement);
    contents_.root.name = input.name();
  }

  static std::string verdict() { return ""; }
  void write_text(Screen& screen) { tree::write_text(contents_, detail_, screen); }
  void write_json(Json& json) { tree::write_json(contents_, json); }
  void write_table(Json& rows) { tree::write_table(contents_, rows); }

 private:
  Detail detail_;
  Contents contents_;
};

}  // namespace
}  // namespace lens::tree

LENS_PLUGIN("tree", "Shows the tensors of a checkpoint as a hierarchy, with their sizes",
            lens::command<lens::tree::Command>())
