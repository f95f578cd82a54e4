#include <array>
#include <cctype>
#include <cstring>

#include "cli/command.hpp"
#include "config/bundled.hpp"
#include "support/text.hpp"

namespace lens::core {
namespace {

// What may stand in one place of a command line.
struct Candidates {
  enum class Paths { none, files, folders };

  std::vector<std::string> words = {};
  Paths paths = Paths::none;
};

Candidates candidates_of(const Flag& flag, Registry& registry) {
  const std::string name = flag.long_name();
  if (name == "fail-on") return {{"error", "warning", "never"}};
  Candidates candidates;
  if (name == "format") candidates.words = format_ids(registry);
  if (name == "format" || name == "num-workers") candidates.words.emplace_back("auto");
  if (flag.value_name == "FILE" || flag.value_name == "TARGET") candidates.paths = Candidates::Paths::files;
  if (flag.value_name == "DIR") candidates.paths = Candidates::Paths::folders;
  if (name == "config") candidates.words = texts_of(bundled_configs(), &BundledConfig::name);
  return candidates;
}

Candidates operands_of(const Command& command, Registry& registry) {
  if (command.name == "rules") return {load_config(std::string(default_config), registry).rule_ids()};
  if (command.name != "plugins") return {{}, Candidates::Paths::files};
  return {texts_of(registry.plugins(), &Plugin::id)};
}

std::string shell_quoted(std::string_view text) {
  std::string quoted = "'";
  for (const char c : escaped(text)) quoted += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return quoted + "'";
}

// Both shells expand a list of candidates again, so a plugin's id counts only if it means nothing to them.
std::string plain_words(std::vector<std::string> words) {
  std::erase_if(words, [](const std::string& word) {
    return std::ranges::any_of(word, [](unsigned char c) { return std::isalnum(c) == 0 && !std::strchr("-_.:", c); });
  });
  return joined(words, " ");
}

std::string bash_offer(const Candidates& candidates) {
  constexpr std::array options{"", " paths=default", " paths=dirnames"};
  return fmt::format("words='{}'{}", plain_words(candidates.words),
                     options.at(static_cast<std::size_t>(candidates.paths)));
}

std::string zsh_text(std::string_view text) {
  std::string safe;
  for (const char c : text) safe.append(std::strchr("[]:$`", c) != nullptr ? 1 : 0, '\\') += c;
  return safe;
}

std::string zsh_action(const Candidates& candidates) {
  const std::string words = zsh_text(plain_words(candidates.words));
  if (candidates.paths == Candidates::Paths::none) return fmt::format("({})", words);
  if (candidates.paths == Candidates::Paths::folders) return "_directories";
  return words.empty() ? "_files" : fmt::format("{{compadd {}; _files}}", words);
}

std::string zsh_specifications(const Flag& flag, Registry& registry) {
  std::string text;
  const bool takes_value = flag.kind != Flag::Kind::toggle;
  for (const std::string& spelling : flag.spellings()) {
    std::string line = fmt::format("{}{}{}[{}]", flag.kind == Flag::Kind::repeated ? "*" : "", spelling,
                                   takes_value && spelling.starts_with("--") ? "=" : "", zsh_text(flag.help));
    if (takes_value)
      line += fmt::format(":{}:{}", zsh_text(flag.value_name), zsh_action(candidates_of(flag, registry)));
    text += fmt::format("        {} \\\n", shell_quoted(line));
  }
  return text;
}

constexpr std::string_view bash_template = R"(# Completion for lens in bash, from `lens --generate bash`.
_lens() {{
  # COMP_WORDS is also split at ':' and '=', which belong to lens:recommended and --json=FILE.
  local line=${{COMP_LINE:0:COMP_POINT}} typed current previous words='' paths=''
  read -ra typed <<<"$line"
  [[ $line == *[[:space:]] ]] && typed+=('')
  current=${{typed[-1]}} previous=${{typed[-2]}}
  [[ $current == --*=* ]] && previous=${{current%%=*}} current=${{current#*=}}
  if ((${{#typed[@]}} == 2)); then
    words='{commands} --help --version --generate'
  else
    case "${{typed[1]}} $previous $current" in
      '--generate --generate '*) words='bash zsh man' ;;
{cases}    esac
  fi
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
  [[ $current == *:* && $COMP_WORDBREAKS == *:* ]] && COMPREPLY=("${{COMPREPLY[@]#"${{current%:*}}:"}}")
  # Bash completes paths only if there is no other candidate.
  if [[ $paths ]]; then
    [[ $current == *:* || ! $(compgen -f -- "$current") ]] || COMPREPLY=()
    compopt -o "$paths"
  fi
}}
complete -F _lens lens
)";

constexpr std::string_view zsh_template = R"(#compdef lens
# Completion for lens in zsh, from `lens --generate zsh`.
_lens() {{
  if ((CURRENT == 2)); then
    local -a choices=(
{commands}      '--help:list the commands' '--version:print the version' '--generate:print completions or the manual'
    )
    _describe command choices
    return
  fi
  shift words
  ((CURRENT--))
  case $words[1] in
    --generate) compadd bash zsh man ;;
{cases}  esac
}}
if [[ $funcstack[1] == _lens ]]; then _lens "$@"; else compdef _lens lens; fi
)";

}  // namespace

std::string bash_completion(const std::vector<Command>& commands, Registry& registry) {
  const std::vector<std::string> names = texts_of(commands, &Command::name);
  std::string cases;
  const auto add_case = [&](const std::string& prefix, std::string_view rest, const Candidates& candidates) {
    cases += fmt::format("      {}{}) {} ;;\n", shell_quoted(prefix), rest, bash_offer(candidates));
  };
  for (const Command& command : commands) {
    Candidates flags;
    for (const Flag& flag : flags_of(command.flags)) {
      flags.words.push_back("--" + flag.long_name());
      if (flag.kind == Flag::Kind::toggle) continue;
      for (const std::string& spelling : flag.spellings())
        add_case(fmt::format("{} {} ", command.name, spelling), "*", candidates_of(flag, registry));
    }
    add_case(command.name + " ", "*' -'*", flags);
    add_case(command.name + " ", "*", operands_of(command, registry));
  }
  return fmt::format(bash_template, fmt::arg("commands", plain_words(names)), fmt::arg("cases", cases));
}

std::string zsh_completion(const std::vector<Command>& commands, Registry& registry) {
  std::string summaries;
  std::string cases;
  for (const Command& command : commands) {
    summaries += fmt::format("      {}\n", shell_quoted(zsh_text(command.name) + ":" + command.summary));
    cases += fmt::format("    {})\n      _arguments -S \\\n", shell_quoted(command.name));
    for (const Flag& flag : flags_of(command.flags)) cases += zsh_specifications(flag, registry);
    cases += fmt::format("        {} ;;\n", shell_quoted("*:operand:" + zsh_action(operands_of(command, registry))));
  }
  return fmt::format(zsh_template, fmt::arg("commands", summaries), fmt::arg("cases", cases));
}

}  // namespace lens::core
