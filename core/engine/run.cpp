#include "engine/run.hpp"

#include "catalog/schemes.hpp"
#include "scan/tensor_reader.hpp"
#include "scan/wire.hpp"
#include "support/memory.hpp"
#include "support/text.hpp"
#include "verify/seen_bytes.hpp"

namespace lens::core {
namespace {

const AnalyzerOffer& analyzer_with(std::uint32_t flag, std::string_view job, Registry& registry) {
  if (const AnalyzerOffer* offer = registry.find_analyzer_with(flag)) return *offer;
  throw plugin_error(fmt::format("no plugin {}. Reinstall lens; `lens plugins` shows what it has.", job));
}

const AnalyzerOffer& hasher_in(Registry& registry) {
  return analyzer_with(LENS_ANALYZER_HASHES, "hashes tensors", registry);
}

Config config_for(const RunOptions& options, Registry& registry) {
  Config config = configure(options.rules, registry);
  if (options.manifest || options.is_for_manifest) enable_analyzer(config, hasher_in(registry), registry);
  if (options.base)
    enable_analyzer(config, analyzer_with(LENS_ANALYZER_TAKES_BASE, "checks an adapter against --base", registry),
                    registry);
  return config;
}

const FormatOffer* format_named(const std::string& id, Registry& registry) {
  if (id == "auto") return nullptr;
  if (const FormatOffer* format = registry.find_format(id)) return format;
  std::vector<std::string> choices = format_ids(registry);
  choices.insert(choices.begin(), "auto");
  throw usage_error(fmt::format("no plugin reads --format '{}'.{}", id, suggestion(id, choices)));
}

// Ranks name tensors and storages by their positions, so they must see the same ones.
std::string outline(const Checkpoint& checkpoint) {
  WireWriter wire;
  wire(checkpoint.open->storages.size(), checkpoint.derived.size(), checkpoint.size_bytes(),
       checkpoint.keeps_histograms);
  for (const Tensor& tensor : checkpoint.tensors)
    wire(tensor.name, tensor.dtype_name, tensor.shape, tensor.state, tensor.bucket, tensor.selected);
  return wire.bytes();
}

}  // namespace

Run::Run(RunOptions given, Registry& plugins)
    : options(std::move(given)),
      registry(plugins),
      config(config_for(options, registry)),
      analyzers(config.analyzers, config.sections),
      judge(config, analyzers.tensor_metrics(), registry, options.command, options.workers),
      transports(registry, options.transport_settings),
      format_(format_named(options.format, registry)) {
  std::ranges::for_each(config.files, options.check_input);
  std::ranges::for_each(targets(), options.check_input);
  if (options.manifest) options.check_input(*options.manifest);
  if (options.base) options.check_input(*options.base);
  for (const std::string& target : targets()) {
    if (!options.seals || transports.for_address(transports.locate(target)).is_local()) continue;
    throw usage_error(
        fmt::format("--seal writes beside a checkpoint, and lens only reads from {}. Seal it before it is uploaded.",
                    transports.for_address(target).display(target)));
  }
}

Report Run::empty_report() const {
  return {options.command, config.fail_on, options.headers_only, analyzers.tensor_metrics(),
          analyzers.summary_metrics()};
}

const AnalyzerSet& Run::hashers() {
  if (!hashers_) hashers_.emplace(AnalyzerSet::for_hashes(hasher_in(registry)));
  return *hashers_;
}

Checkpoint Run::open(const std::string& address, Purpose purpose) {
  Checkpoint checkpoint;
  workers().cluster.together(
      "what a checkpoint holds", [&] { checkpoint = open_here(address, purpose); },
      [&] { return outline(checkpoint); });
  return checkpoint;
}

Checkpoint Run::open_here(const std::string& address, Purpose purpose) {
  const bool is_target = purpose == Purpose::target;
  options.check_input(address);
  Checkpoint checkpoint =
      open_checkpoint(address, registry, transports,
                      {is_target ? format_ : nullptr, options.workers, is_target && !options.headers_only});
  // No output replaces a file that has content and is not an earlier output.
  for (const FileSource* file : checkpoint.open->targets.open_files()) {
    if (file->size() == 0) options.check_input(std::string(file->name()));
  }
  // Addresses that differ only in a secret or a version are displayed alike, and a report must still tell them apart.
  if (!checkpoint.open->targets.transport().is_local() &&
      address_by_name_.try_emplace(checkpoint.target, address).first->second != address)
    checkpoint.target = address;
  key_mismatches_by_content(checkpoint);
  checkpoint.keeps_histograms = options.keeps_histograms;
  recognise_schemes(checkpoint, registry, options.workers, read_whole);
  checkpoint.open->targets.confirm_refusals();
  classify(checkpoint, registry, config.buckets, options.workers);
  if (is_target) select(checkpoint, options.selection, options.workers);
  trim_memory(checkpoint.tensors.size());
  return checkpoint;
}

}  // namespace lens::core
