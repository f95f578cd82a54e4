// A command that a plugin offers, and the host's side of `lens_session`.
#include <list>

#include "engine/command_instance.hpp"
#include "engine/comparison.hpp"
#include "engine/gates.hpp"

namespace lens::core {
namespace {

class CommandRun {
 public:
  CommandRun(const CommandOffer& offer, std::shared_ptr<Run> run)
      : run_(std::move(run)), flags_(run_->options.command_settings), command_(offer, run_->config) {
    for (const std::string& target : run_->targets()) operands_.push_back(to_c(target));
    fill_abi();
  }

  // Returns its part of the report, or null if it stopped short.
  const Body* run(Report& report) {
    const Body* body = nullptr;
    try {
      command_.run(&abi_);
      if (report.is_live && is_cancelled()) run_->options.on_stopped();
      for (Input& input : inputs_) input.conclude();
      body = &command_;
    } catch (const Error& error) {
      throw_if_cancelled();
      failures_.push_back(error);
    }
    if (refusal_) throw *refusal_;
    report.failures = failures_;
    // What a failed command has read may be a mix of two versions of a file, so none of it is reported.
    if (body == nullptr) return nullptr;
    for (Input& input : inputs_) {
      if (!input.is_dropped()) report.checkpoints.push_back(input.release());
    }
    report.has_command_failed = has_failed_;
    return body;
  }

 private:
  static CommandRun& from(const lens_session* abi) { return *static_cast<CommandRun*>(abi->host_data); }

  const lens_input* open(const std::string& address) {
    try {
      return inputs_.emplace_back(run_->open(address), *run_).abi();
    } catch (const Refusal& refusal) {
      refusal_ = refusal;
      throw;
    }
  }

  // Each name is an address.
  std::vector<Entry> list(const std::string& named, bool is_anew) {
    const std::string address = run_->transports.locate(named);
    const Transport& transport = run_->transports.for_address(address);
    Targets targets(transport);
    // Opening a remote folder asks for a file first, and would be answered from memory.
    if (!is_anew || transport.is_local()) {
      if (const Target& root = targets.root(address); root.source() != nullptr)
        throw unsupported(root.name() + " is a file, not a folder");
    }
    std::vector<Entry> entries = is_anew ? transport.list_anew(address) : transport.list(address);
    std::erase_if(entries, [](const Entry& entry) { return is_seal(entry.name); });
    const Target& folder = targets.folder(address);
    for (Entry& entry : entries) entry.name = folder.address_of(entry.name);
    return entries;
  }

  void release(const Input& input) {
    comparisons_.remove_if([&](const Comparison& comparison) { return comparison.involves(input); });
    inputs_.remove_if([&](const Input& other) { return &other == &input; });
  }

  std::string read(const std::string& address, std::size_t length) {
    Targets targets(run_->transports.for_address(address));
    FileSource& file = targets.open(address);
    std::string bytes(std::min<std::uint64_t>(length, file.size()), '\0');
    file.read(0, reinterpret_cast<std::byte*>(bytes.data()), bytes.size());
    return bytes;
  }

  const lens_comparison* compare(Input& base, Input& other, std::string_view id,
                                 std::span<const lens_pair* const> pairs, std::uint32_t flags) {
    const AnalyzerOffer* analyzer = run_->registry.find_analyzer(id);
    if (analyzer == nullptr || !takes_pairs(*analyzer))
      throw plugin_error(fmt::format("no plugin offers the two-input analyzer '{}'", id));
    return comparisons_.emplace_back(base, other, *analyzer, pairs, flags, *run_).abi();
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
    abi_ = {
        sizeof abi_,
        this,
        operands_.data(),
        operands_.size(),
        flags_.abi(),
        guarded([](CommandRun& self, lens_str address, const lens_input** out) { *out = self.open(copied(address)); }),
        guarded([](CommandRun& self, lens_str address, const lens_entry_sink* entries) {
          for (const Entry& entry : self.list(copied(address), false))
            entries->add(entries->context, to_c(entry.name), entry.kind);
        }),
        guarded([](CommandRun& self, const lens_input* base, const lens_input* other, lens_str analyzer,
                   const lens_pair* const* pairs, size_t count, uint32_t flags, const lens_comparison** out) {
          *out = self.compare(Input::from(base), Input::from(other), view(analyzer), {pairs, count}, flags);
        }),
        [](const lens_session* self, lens_status status, lens_str message) {
          from(self).failures_.emplace_back(status, copied(message));
        },
        [](const lens_session* self, lens_str glob, lens_str name) -> int {
          return from(self).matches(view(glob), view(name));
        },
        run_->registry.file_types().get().data(),
        run_->registry.file_types().get().size(),
        guarded([](CommandRun& self, lens_str address, size_t length, const lens_sink* bytes) {
          write(bytes, self.read(copied(address), length));
        }),
        [](const lens_session* self) { from(self).has_failed_ = true; },
        guarded([](CommandRun& self, lens_str address, const lens_listing_sink* entries) {
          for (const Entry& entry : self.list(copied(address), true)) {
            const lens_entry plain{sizeof plain, entry.kind, to_c(entry.name), entry.size_bytes, to_c(entry.version)};
            entries->add(entries->context, &plain);
          }
        }),
        [](const lens_session* self, const lens_input* input) {
          if (input != nullptr) from(self).release(Input::from(input));
        },
        guarded([](CommandRun& self, const lens_span* spans, size_t count) {
          self.run_->options.print(row_of(spans, count));
        })};
  }

  std::shared_ptr<Run> run_;
  Settings flags_;
  std::vector<Error> failures_;
  std::vector<lens_str> operands_;
  std::list<Input> inputs_;
  std::list<Comparison> comparisons_;
  std::map<std::string, Glob, std::less<>> globs_;
  std::optional<Error> refusal_;  // ends the run even if the plugin goes on
  bool has_failed_ = false;
  lens_session abi_{};
  CommandInstance command_;
};

}  // namespace

void run_plugin_command(const CommandOffer& offer, const std::shared_ptr<Run>& run, Report& report) {
  run->headers_only |= (offer.table.flags & LENS_COMMAND_READS_NO_WEIGHTS) != 0;
  report.headers_only = run->headers_only;
  report.is_live = (offer.table.flags & LENS_COMMAND_LIVE) != 0;
  if (report.is_live && run->workers().cluster.size() > 1)
    throw usage_error(fmt::format("{} does not run on several ranks. Leave out --mpi.", offer.table.id));
  report.gives_answer = offer.table.write_answer != nullptr;
  const auto command = std::make_shared<CommandRun>(offer, run);
  // A command may ask for its inputs and comparisons while it writes, so the report keeps them all.
  if (const Body* body = command->run(report)) report.body = {command, body};
  throw_if_cancelled();
  // A live command settles each input by itself.
  if (!report.is_live) check_gates(report, run->judge, run->options.selection);
}

}  // namespace lens::core
