#include "cli/run.hpp"

#include "cli/command.hpp"
#include "support/console.hpp"
#include "support/interrupt.hpp"
#include "support/output.hpp"
#include "support/text.hpp"

namespace lens::core {
namespace {

constexpr std::string_view exit_codes = R"(
Exit codes:
  0  everything selected was checked, and nothing reached --fail-on
  1  a finding reached --fail-on
  2  could not check: usage, config, no such target, an unknown format, the disk or the network
  3  a plugin is missing, incompatible or failed
  4  credentials are missing or were refused
)";

ExitCode print(std::string_view text) {
  Output out("-");
  out.write(text);
  out.commit();
  return ExitCode::pass;
}

std::string overview(const std::vector<Command>& commands) {
  std::string text =
      "lens tells whether a checkpoint can be trusted, and what is in it.\n\n"
      "Usage: lens COMMAND [OPTION...]\n\nCommands:\n";
  for (const Command& command : commands) text += fmt::format("  {:9} {}\n", command.name, command.summary);
  text += "\nExamples:\n";
  for (const Command& command : commands) text += command.examples.substr(0, command.examples.find('\n') + 1);
  return text + "\n`lens COMMAND --help` gives a command's options, and `lens --version` the version.\n" +
         std::string(exit_codes);
}

// Plugins add commands, so their folders are needed before the rest of the line can be understood.
std::vector<std::string> plugin_folders(const std::vector<std::string>& words) {
  constexpr std::string_view attached = "--plugin-dir=";
  std::vector<std::string> folders;
  for (std::size_t i = 0; i < words.size() && words[i] != "--"; ++i) {
    if (words[i].starts_with(attached)) folders.push_back(words[i].substr(attached.size()));
    if (words[i] == "--plugin-dir" && i + 1 < words.size()) folders.push_back(words[++i]);
  }
  return folders;
}

ExitCode run_command(Command command, std::span<const std::string> words, Registry& registry) {
  command.flags.push_back(
      {"General",
       {{"plugin-dir", Flag::Kind::repeated, "DIR", "load more plugins; LENS_PLUGIN_PATH does the same"},
        {"help,h", Flag::Kind::toggle, "", "show this text"}}});
  const Arguments arguments(words, command.flags);
  if (arguments.has("help")) {
    return print(fmt::format("{}\n\nUsage: lens {} [OPTION...] {}\n\nExamples:\n{}{}{}", command.summary, command.name,
                             command.operands, command.examples, describe_flags(command.flags), exit_codes));
  }

  registry.require_plugins();
  return command.run(arguments, registry);
}

ExitCode dispatch(const std::vector<std::string>& words) {
  if (!words.empty() && words.front() == "--version") return print("lens " LENS_VERSION "\n");
  Registry registry(Registry::search_path(plugin_folders(words)));
  if (words.empty() || words.front() != "analyze") registry.load_commands();
  std::vector<Command> commands{analyze_command(), rules_command(), plugins_command()};
  for (const CommandOffer* offer : registry.commands()) commands.insert(commands.end() - 2, plugin_command(*offer));
  if (words.empty()) {
    std::fputs(overview(commands).c_str(), stderr);
    return ExitCode::could_not_check;
  }
  const std::string& first = words.front();

  if (first == "help" && words.size() == 2) return dispatch({words[1], "--help"});
  if (first == "--help" || first == "-h" || first == "help") return print(overview(commands));
  std::vector<std::string> names;
  for (const Command& command : commands) {
    if (command.name == first) return run_command(command, std::span(words).subspan(1), registry);
    names.push_back(command.name);
  }
  registry.require_plugins();
  // It may be a target, and an address may hold a secret.
  if (first.find_first_of("/.") != std::string::npos || first.starts_with('-')) {
    throw usage_error("the command comes first, as in `lens analyze model.safetensors`. See `lens --help`.");
  }
  throw usage_error(fmt::format("unknown command '{}'.{}", first, suggestion(first, names)));
}

}  // namespace

int run(const std::vector<std::string>& words) {
  install_signal_handlers();
  ExitCode code = ExitCode::could_not_check;
  std::string failure;
  try {
    return static_cast<int>(dispatch(words));
  } catch (const Error& error) {
    failure = error.what();
    code = exit_code_of(error);
  } catch (const std::bad_alloc&) {
    failure = "out of memory. Use fewer workers (--num-workers), or check the checkpoint's files one by one.";
  } catch (const std::exception& error) {
    failure = fmt::format("internal error: {}. Please report it.", error.what());
  }
  if (is_interrupted()) {
    print_note("interrupted; the checkpoint was not fully checked");
    die_of_interrupt();
  }
  print_note(failure);
  return static_cast<int>(code);
}

}  // namespace lens::core
