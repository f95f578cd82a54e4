#include "cli/command.hpp"
#include "support/text.hpp"

namespace lens::core {
namespace {

constexpr std::string_view manual_head = R"(.TH LENS 1 "" "lens )" LENS_VERSION R"(" "User Commands"
.ad l
.nh
.SH NAME
lens \- tell whether a model checkpoint can be trusted, what is in it, and how it differs from another
)";

constexpr std::string_view manual_description = R"(.SH DESCRIPTION
.B lens
reads every weight once, on disk or by byte range, and executes nothing in a checkpoint.
A target is a file, a shard index, a folder, or a
.BR file:// ", " https:// ", " hf:// ", " s3:// " or " gs://
address of one. Its format is recognised by content.
Reports go to standard output; errors and progress go to standard error.
)";

constexpr std::string_view manual_tail = R"(.SH ENVIRONMENT
.TP
.B LENS_PLUGIN_PATH
Further plugin folders, separated by colons.
.TP
.B LENS_HTTP_CONNECTIONS
How many requests may be in flight.
.TP
.B NO_COLOR
Turns colour off.
.PP
Credentials, endpoints and proxies come from the usual variables and files of Hugging Face, AWS, Google Cloud and curl.
.SH SEE ALSO
.B lens rules
and
.B lens plugins
explain what is checked. The full manual is in the folder
.I docs
of the source.
)";

std::string roff(std::string_view text) {
  std::string safe = "\\&";  // so that a leading dot is not a request
  for (const char c : escaped(text)) {
    switch (c) {
      case '\\': safe += "\\e"; break;
      case '-': safe += "\\-"; break;
      case '\'': safe += "\\(aq"; break;
      case '`': safe += "\\(ga"; break;
      default: safe += c;
    }
  }
  return safe;
}

std::string roff_flags(const FlagGroup& group) {
  std::string text;
  for (const Flag& flag : group.flags) {
    text += fmt::format(".TP\n\\fB{}\\fR \\fI{}\\fR\n{}\n", roff(joined(flag.spellings(), ", ")), roff(flag.value_name),
                        roff(flag.help));
  }
  return text;
}

}  // namespace

std::string man_page(const std::vector<Command>& commands) {
  // Each group of options is described once, with the commands that take it.
  struct Shared {
    std::string title;
    std::string text;
    std::vector<std::string> commands;
  };
  std::vector<Shared> groups;
  std::string synopsis = ".SH SYNOPSIS\n.nf\n";
  std::string sections = ".SH COMMANDS\n";
  for (const Command& command : commands) {
    synopsis += fmt::format("\\fBlens {}\\fR [OPTION...] {}\n", roff(command.name), roff(command.operands));
    sections += fmt::format(".SS lens {}\n{}\n.PP\n.nf\n", roff(command.name), roff(command.summary));
    for (const std::string& example : split(command.examples, '\n')) sections += roff(example) + '\n';
    sections += ".fi\n";
    for (const FlagGroup& group : command.flags) {
      const std::string text = roff_flags(group);
      const auto known = std::ranges::find(groups, text, &Shared::text);
      (known != groups.end() ? *known : groups.emplace_back(Shared{group.title, text, {}}))
          .commands.push_back(command.name);
    }
  }
  synopsis += "\\fBlens \\-\\-generate\\fR bash|zsh|man\n.fi\n";
  sections += ".SH OPTIONS\n";
  for (const Shared& group : groups) {
    const bool is_own = group.title == "For " + group.commands.front();
    const std::string title = is_own ? group.title : fmt::format("{} ({})", group.title, joined(group.commands, ", "));
    sections += fmt::format(".SS {}\n{}", roff(title), group.text);
  }
  sections += ".SH EXIT STATUS\n";
  for (std::size_t code = 0; code < exit_code_meanings.size(); ++code)
    sections += fmt::format(".TP\n.B {}\n{}\n", code, roff(exit_code_meanings.at(code)));
  return fmt::format("{}{}{}{}{}", manual_head, synopsis, manual_description, sections, manual_tail);
}

}  // namespace lens::core
