// A command that a plugin offers, and the host's side of `lens_session`.
#include "cli/command.hpp"
#include "cli/gates.hpp"
#include "cli/session.hpp"
#include "commands/comparison.hpp"
#include "commands/instance.hpp"
#include "support/interrupt.hpp"
#include "support/text.hpp"

namespace lens::core {
namespace {

std::vector<lens_option_info> options_of(const lens_command& command) {
  std::vector<lens_option_info> options;
  for (std::size_t i = 0; i < command.option_count; ++i) options.push_back(widened(command.options[i]));
  return options;
}

SettingValues flag_values(const lens_command& command, const Arguments& arguments) {
  SettingValues values;
  for (const char* flag : {"headers-only", "tensors", "verbose"}) {
    if (arguments.has(flag)) values[flag] = "true";
  }

  for (const lens_option_info& option : options_of(command)) {
    if (!arguments.has(option.name)) continue;
    values[option.name] = option.type == LENS_OPTION_BOOLEAN  ? "true"
                          : option.type == LENS_OPTION_NUMBER ? exact_number(*arguments.number(option.name))
                                                              : joined(arguments.all(option.name), ",");
  }
  return values;
}

class CommandRun {
 public:
  CommandRun(const CommandOffer& offer, const Arguments& arguments, Registry& registry, Cluster& cluster)
      : registry_(registry),
        session_(arguments, registry, cluster),
        flags_(flag_values(offer.table, arguments)),
        analyzers_(session_.config().analyzers),
        judge_(session_.config(), analyzers_, registry, offer.table.id, session_.crew().workers),
        report_{offer.table.id, session_.config(), analyzers_,
                arguments.has("headers-only") || (offer.table.flags & LENS_COMMAND_READS_NO_WEIGHTS) != 0},
        context_{session_.config(), analyzers_, judge_, session_.crew(), report_.headers_only},
        command_(offer, session_.config()) {
    for (const std::string& target : session_.targets()) operands_.push_back(to_c(target));
    fill_abi();
  }

  ExitCode run() {
    try {
      command_.run(&abi_);
      for (Input& input : inputs_) input.conclude();
      report_.body = &command_;
    } catch (const Error& error) {
      throw_if_interrupted();
      // What was read so far may be a mix of two versions of a file, so none of it is reported.
      report_.failures.push_back(error);
    }
    if (refusal_) throw *refusal_;
    throw_if_interrupted();
    if (report_.body != nullptr) {
      for (Input& input : inputs_) report_.checkpoints.push_back(input.release());
    }
    check_gates(report_, judge_, session_.selection());
    return session_.reaches_report() ? session_.publish(report_) : ExitCode::pass;
  }

 private:
  static CommandRun& from(const lens_session* abi) { return *static_cast<CommandRun*>(abi->host_data); }

  const lens_input* open(const std::string& address) {
    try {
      return inputs_.emplace_back(session_.open(address), context_).abi();
    } catch (const Refusal& refusal) {
      refusal_ = refusal;
      throw;
    }
  }

  void list(const std::string& named, const lens_entry_sink& entries) {
    const std::string address = session_.transports().locate(named);
    Targets targets(session_.transports().for_address(address));
    const Target& folder = targets.root(address);
    if (folder.source() != nullptr) throw unsupported(folder.name() + " is a file, not a folder");
    for (const Entry& entry : targets.list(address))
      entries.add(entries.context, to_c(folder.address_of(entry.name)), entry.kind);
  }

  const lens_comparison* compare(Input& base, Input& other, std::string_view id,
                                 std::span<const lens_pair* const> pairs, std::uint32_t flags) {
    const AnalyzerOffer* analyzer = registry_.find_analyzer(id);
    if (analyzer == nullptr || !takes_pairs(*analyzer))
      throw plugin_error(fmt::format("no plugin offers the two-input analyzer '{}'", id));
    return comparisons_.emplace_back(base, other, *analyzer, pairs, flags, context_).abi();
  }

  bool matches(std::string_view pattern, std::string_view name) {
    try {
      auto glob = globs_.find(pattern);
      if (glob == globs_.end()) glob = globs_.emplace(pattern, Glob(std::string(pattern))).first;
      return glob->second.matches(name);
    } catch (const Error& error) {
      refusal_ = error;
      return false;
    }
  }

  void fill_abi() {
    abi_ = {sizeof abi_,
            this,
            operands_.data(),
            operands_.size(),
            flags_.abi(),
            [](const lens_session* self, lens_str address, const lens_input** out, const lens_sink* error) {
              return guard(error, [&] { *out = from(self).open(copied(address)); });
            },
            [](const lens_session* self, lens_str address, const lens_entry_sink* entries, const lens_sink* error) {
              return guard(error, [&] { from(self).list(copied(address), *entries); });
            },
            [](const lens_session* self, const lens_input* base, const lens_input* other, lens_str analyzer,
               const lens_pair* const* pairs, size_t count, uint32_t flags, const lens_comparison** out,
               const lens_sink* error) {
              return guard(error, [&] {
                *out = from(self).compare(Input::from(base), Input::from(other), view(analyzer), {pairs, count}, flags);
              });
            },
            [](const lens_session* self, lens_status status, lens_str message) {
              from(self).report_.failures.emplace_back(status, copied(message));
            },
            [](const lens_session* self, lens_str glob, lens_str name) -> int {
              return from(self).matches(view(glob), view(name));
            },
            session_.registry().file_types().get().data(),
            session_.registry().file_types().get().size()};
  }

  Registry& registry_;
  Session session_;
  Settings flags_;
  AnalyzerSet analyzers_;
  Judge judge_;
  Report report_;
  CommandContext context_;
  std::vector<lens_str> operands_;
  std::deque<Input> inputs_;
  std::deque<Comparison> comparisons_;
  std::map<std::string, Glob, std::less<>> globs_;
  std::optional<Error> refusal_;  // ends the run even if the plugin goes on
  lens_session abi_{};
  CommandInstance command_;
};

}  // namespace

Command plugin_command(const CommandOffer& offer) {
  const lens_command& table = offer.table;
  std::vector<FlagGroup> groups{rule_flags(), reading_flags(), output_flags()};
  FlagGroup own{fmt::format("For {}", table.id), {}};
  for (const lens_option_info& option : options_of(table)) {
    const Flag::Kind kind = option.type == LENS_OPTION_BOOLEAN  ? Flag::Kind::toggle
                            : option.type == LENS_OPTION_NUMBER ? Flag::Kind::once
                                                                : Flag::Kind::repeated;
    own.flags.push_back({option.name, kind, option.default_value, option.description});
  }
  if (!own.flags.empty()) groups.insert(groups.begin(), own);
  return {table.id,
          table.operands,
          table.summary,
          table.examples,
          groups,
          [&offer](const Arguments& arguments, Registry& registry, Cluster& cluster) {
            return CommandRun(offer, arguments, registry, cluster).run();
          }};
}

}  // namespace lens::core
