// The config, the manifest, the baseline and the seal. Each is put to use on the checkpoint that comes with it.
#include "host.hpp"
#include "targets.hpp"
#include "transports/file/hash_list.hpp"
#include "verify/manifest.hpp"

namespace lens::fuzz {
namespace {

// Any other name would be opened on this machine.
bool extends_only_bundled(const core::Node& config) {
  const core::Node* extends = config.find("extends");
  if (extends == nullptr) return true;
  for (const core::Node& base : extends->items()) {
    if (!base.text().starts_with("lens:")) return false;
  }
  return true;
}

bool run_diff(const ScratchFile& config) {
  const core::Report report = core::run_engine(
      {.command = "diff", .targets = {address_of("base"), address_of("other")}, .rules = {config.path()}}, registry());
  write_reports(report);
  if (report.exit_code() == core::ExitCode::plugin) fail("a plugin failed in a diff");
  return report.exit_code() <= core::ExitCode::finding;
}

// The two checkpoints of the config's target, which stay the same so that every mutation goes to the config.
Files fixed_checkpoints() {
  const auto safetensors = [](std::string_view values) {
    const std::string header = R"({"layers.0.q.weight":{"dtype":"BF16","shape":[4,2],"data_offsets":[0,16]},)"
                               R"("layers.0.k.weight":{"dtype":"BF16","shape":[4,2],"data_offsets":[16,32]},)"
                               R"("layers.1.q.weight":{"dtype":"F16","shape":[2,2,2],"data_offsets":[32,48]},)"
                               R"("norm.bias":{"dtype":"F32","shape":[4],"data_offsets":[48,64]}})";
    const std::uint64_t size = header.size();
    std::string file = std::string(reinterpret_cast<const char*>(&size), sizeof size) + header;
    for (int i = 0; i < 4; ++i) file += values;
    return file;
  };
  return {"", {{"base", safetensors("0123456789:;<=>?")}, {"other", safetensors("0123456789:;<=\xff\x7f")}}};
}

}  // namespace

bool fuzz_config(const Files& files) {
  static const Files checkpoints = fixed_checkpoints();
  serve(checkpoints);
  if (const std::string* pattern = files.find("glob")) return core::Glob(*pattern).matches(files.path);
  const std::string* text = files.find("config.yaml");
  if (text == nullptr) return false;
  const core::Node root = core::parse_yaml(*text, "config.yaml");
  if (!extends_only_bundled(root)) return false;
  const ScratchFile config(*text);
  try {
    if (root.find("diff") != nullptr) return run_diff(config);
    Analysis analysis(config.path());
    return analysis.report(analysis.read("other"));
  } catch (const Error& error) {
    // A config may name an analyzer that does not exist, which has the same exit code as a plugin's fault.
    if (std::string_view(error.what()).find("no plugin offers") == std::string_view::npos) throw;
    return false;
  }
}

bool fuzz_manifest(const Files& files) {
  static const Files checkpoints = fixed_checkpoints();
  serve(checkpoints);
  if (const std::string* text = files.find("baseline")) {
    const core::Baseline baseline(ScratchFile(*text).path());
    const std::string tensor = "norm.bias";
    const core::Finding finding{.rule = "non-finite", .message = "1 NaN and 0 infinite among 4 values"};
    return baseline.accepts(finding, nullptr) || baseline.accepts(finding, &tensor);
  }
  const std::string* bytes = files.find("manifest");
  if (bytes == nullptr) return false;
  Analysis& analysis = Analysis::by_hashes();
  const core::Manifest manifest(ScratchFile(*bytes).path(), analysis.metrics());
  core::Checkpoint checkpoint = analysis.read("other");
  manifest.verify(checkpoint, {});
  return was_read_whole(checkpoint);
}

bool fuzz_proof(const Files& files) {
  if (const std::string* list = files.find("SHA256SUMS")) {
    const std::vector<ListedHash> hashes = parse_hash_list(*list);
    if (std::ranges::any_of(hashes, [](const ListedHash& hash) { return hash.hex.size() != 64; }))
      fail("a hash is cut");
    return !hashes.empty();
  }
  serve(files);
  const core::Checkpoint checkpoint = Analysis::by_hashes().read(files.path);
  return was_read_whole(checkpoint) && !checkpoint.seals.empty();
}

}  // namespace lens::fuzz
