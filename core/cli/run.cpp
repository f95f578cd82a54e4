#include "cli/run.hpp"

#include "cli/command.hpp"
#include "cli/console.hpp"
#include "cli/outputs.hpp"
#include "cli/signals.hpp"
#include "support/memory.hpp"
#include "support/output.hpp"
#include "support/secrets.hpp"
#include "support/text.hpp"

namespace lens::core {
namespace {

std::string exit_codes() {
  std::string text = "\nExit codes:\n";
  for (std::size_t code = 0; code < exit_code_meanings.size(); ++code)
    text += fmt::format("  {}  {}\n", code, exit_code_meanings.at(code));
  return text;
}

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
  return text +
         "\n`lens COMMAND --help` gives a command's options, and `lens --version` the version.\n"
         "`lens --generate bash|zsh|man` prints shell completion or the man page.\n" +
         exit_codes();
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

FlagGroup general_flags() {
  return {"General",
          {{"plugin-dir", Flag::Kind::repeated, "DIR", "load more plugins; LENS_PLUGIN_PATH does the same"},
           {"help,h", Flag::Kind::toggle, "", "show this text"}}};
}

ExitCode generate(std::span<const std::string> words, const std::vector<Command>& commands, Registry& registry) {
  const Arguments arguments(words, {{"", {{"generate", Flag::Kind::once, "", ""}}}, general_flags()});
  registry.require_plugins();
  registry.load_on_demand();
  const auto kind = arguments.choice("generate", {"bash", "zsh", "man"});
  if (kind == 0) return print(bash_completion(commands, registry));
  return print(kind == 1 ? zsh_completion(commands, registry) : man_page(commands));
}

const ClusterOffer& first_cluster(Registry& registry) {
  registry.load_clusters();
  if (!registry.clusters().empty()) return *registry.clusters().front();
  throw plugin_error("no plugin serves --mpi. Reinstall lens; `lens plugins` shows what it has.");
}

ExitCode run_command(const Command& command, std::span<const std::string> words, Registry& registry,
                     const Context& context) {
  const Arguments arguments(words, command.flags);
  if (arguments.has("help")) {
    return print(fmt::format("{}\n\nUsage: lens {} [OPTION...] {}\n\nExamples:\n{}{}{}", command.summary, command.name,
                             command.operands, command.examples, describe_flags(command.flags),
                             command.gives_verdict ? exit_codes() : ""));
  }

  registry.require_plugins();
  if (arguments.has("mpi")) context.cluster.join(first_cluster(registry));
  return command.run(arguments, registry, context);
}

ExitCode dispatch(const std::vector<std::string>& words, const Context& context) {
  if (!words.empty() && words.front() == "--version") return print("lens " LENS_VERSION "\n");
  Registry registry(Registry::search_path(plugin_folders(words)));
  if (words.empty() || words.front() != analyze_command_id) registry.load_commands();
  std::vector<Command> commands{analyze_command(), rules_command(), plugins_command()};
  for (const CommandOffer* offer : registry.commands()) commands.insert(commands.end() - 2, plugin_command(*offer));
  for (Command& command : commands) command.flags.push_back(general_flags());
  for (const Command& command : commands) {
    if (!words.empty() && command.name == words.front())
      return run_command(command, std::span(words).subspan(1), registry, context);
  }
  std::erase_if(commands, [](const Command& command) { return !command.is_listed; });
  if (words.empty()) {
    std::fputs(overview(commands).c_str(), stderr);
    return ExitCode::could_not_check;
  }
  const std::string& first = words.front();

  if (first == "--generate" || first.starts_with("--generate=")) return generate(words, commands, registry);
  if (first == "help" && words.size() == 2) return dispatch({words[1], "--help"}, context);
  if (first == "--help" || first == "-h" || first == "help") return print(overview(commands));
  registry.require_plugins();
  if (first.find_first_of("/.") != std::string::npos || first.starts_with('-')) {
    throw usage_error("the command comes first, as in `lens analyze model.safetensors`. See `lens --help`.");
  }
  throw usage_error(
      fmt::format("unknown command '{}'.{}", first, suggestion(first, texts_of(commands, &Command::name))));
}

}  // namespace

int run(const std::vector<std::string>& typed) {
  reserve_standard_streams();
  install_signal_handlers();
  const std::vector<std::string> words = masked_words(typed);
  ExitCode code = ExitCode::could_not_check;
  std::string failure;
  Cluster cluster;
  ProgressBar bar;
  const Monitor monitor{print_note, [&](std::uint64_t done, std::uint64_t total) { bar.update(done, total); },
                        is_interrupted};
  // Plugins are loaded and outputs are written outside the engine.
  const MonitorScope scope(monitor);
  try {
    watch_memory();
    return cluster.conclude(static_cast<int>(dispatch(words, {cluster, monitor})), "");
  } catch (const Error& error) {
    failure = error.what();
    code = exit_code_of(error);
  } catch (const std::bad_alloc&) {
    failure = out_of_memory().what();
  } catch (const std::exception& error) {
    failure = fmt::format("internal error: {}. Please report it.", error.what());
  }
  if (stop_watching_memory()) {
    failure = out_of_memory().what();
    code = ExitCode::could_not_check;
  }
  if (is_interrupted()) {
    if (cluster.is_first()) print_note("interrupted; the checkpoint was not fully checked");
    die_of_interrupt();
  }
  if (cluster.is_first()) {
    print_note(failure);
    withdraw_reports(words, unsupported(failure));
  }
  return cluster.conclude(static_cast<int>(code), failure);
}

}  // namespace lens::core
