#include "host.hpp"
#include "engine/proof.hpp"

#include <nlohmann/json.hpp>

#include <lens/sdk/transport.hpp>

#include "report/terminal.hpp"
#include "report/writers.hpp"
#include "scan/scan.hpp"
#include "targets.hpp"

namespace lens::fuzz {
namespace {

constexpr std::string_view root_address = "memory://root";
// A few bytes can rightly declare gigabytes, by a view or a fill value. Reading those would only waste the time.
constexpr std::uint64_t max_scanned_elements = 1 << 21;

const Files* served = nullptr;

class MemoryFile final : public File {
 public:
  explicit MemoryFile(std::string_view bytes) : bytes_(bytes) {}

  [[nodiscard]] std::uint64_t size() const override { return bytes_.size(); }
  void read(std::uint64_t offset, void* out, std::size_t length) override {
    if (offset > size() || length > size() - offset) fail("the host read past the end of a file");
    bytes_.copy(static_cast<char*>(out), length, offset);
  }

 private:
  std::string_view bytes_;
};

struct MemoryTransport {
  // As a file system, it gets no extra threads.
  static constexpr const char* schemes = "memory file";

  explicit MemoryTransport(const Options& /*options*/) {}

  static Opened open(std::string_view address, bool /*file_only*/) {
    if (const std::string* bytes = served->find(path_in(address)))
      return {LENS_ENTRY_FILE, std::make_unique<MemoryFile>(*bytes)};
    list(address);
    return {LENS_ENTRY_FOLDER};
  }

  static std::vector<Entry> list(std::string_view folder) {
    std::string prefix(path_in(folder));
    if (!prefix.empty()) prefix += '/';
    std::map<std::string, bool> is_folder;
    for (const auto& [path, bytes] : served->contents) {
      if (!path.starts_with(prefix)) continue;
      const std::size_t slash = path.find('/', prefix.size());
      const std::string name = path.substr(prefix.size(), slash - prefix.size());
      if (!name.empty() && name != "." && name != "..") is_folder[name] = slash != std::string::npos;
    }
    if (is_folder.empty()) throw not_found(std::string(folder) + " does not exist");
    std::vector<Entry> entries;
    for (const auto& [name, kind] : is_folder) entries.push_back({name, kind});
    return entries;
  }

  static std::string join(std::string_view base, bool base_is_folder, std::string_view path) {
    const std::string folder(base_is_folder ? base : base.substr(0, base.rfind('/')));
    return path.empty() ? folder : folder + '/' + std::string(path);
  }

  static std::string display(std::string_view address) { return std::string(address); }

  static std::string_view path_in(std::string_view address) {
    return address.substr(std::min(address.size(), root_address.size() + 1));
  }
};

bool is_small(const core::Checkpoint& checkpoint) {
  std::uint64_t total = 0;
  for (std::size_t i = 0; i < checkpoint.tensors.size() + checkpoint.derived.size(); ++i) {
    if (checkpoint.is_readable(i)) total += std::min(checkpoint.at(i).element_count, max_scanned_elements);
  }
  return total < max_scanned_elements;
}

}  // namespace

core::Registry& registry() {
  static core::Registry& loaded = []() -> core::Registry& {
    static const lens_extension extension = transport<MemoryTransport>();
    static const lens_plugin plugin{LENS_ABI_VERSION, sizeof plugin, "memory", "1", "", &extension, 1};
    static core::Registry all({LENS_PLUGINS});
    all.add(&plugin, "linked in");
    all.load_on_demand();
    all.load_commands();
    return all;
  }();
  return loaded;
}

void write_reports(const core::Report& report) {
  const ScratchFile json;
  core::Output json_out(json.path());
  core::write_json(report, json_out);
  json_out.commit();
  if (!nlohmann::json::accept(json.content())) fail("the report is not valid JSON");

  core::Output ignored("/dev/null");
  core::Screen screen(ignored, false, 120);
  core::write_terminal(report, {.tensors = true}, screen);
  core::write_csv(report, ignored);
  core::write_junit(report, ignored);
}

void serve(const Files& files) { served = &files; }

std::string address_of(std::string_view path) { return MemoryTransport::join(root_address, true, path); }

void require_refusal(const Error& error) {
  if (core::exit_code_of(error) == core::ExitCode::plugin) fail(error.what());
}

bool was_read_whole(const core::Checkpoint& checkpoint) {
  for (const Error& failure : checkpoint.failures) require_refusal(failure);
  for (const core::MetadataEntry& entry : checkpoint.metadata) {
    if (!nlohmann::json::accept(entry.json)) fail("the metadata '" + entry.key + "' is not valid JSON");
  }
  const core::Coverage coverage = checkpoint.coverage();
  return coverage.read > 0 && coverage.lost + coverage.unchecked == 0;
}

Analysis& Analysis::in_full() {
  static Analysis analysis(std::nullopt);
  return analysis;
}

Analysis& Analysis::by_hashes() {
  static Analysis analysis(ScratchFile("{extends: [], analyzers: {content: {}}}").path());
  return analysis;
}

core::Checkpoint Analysis::read(std::string_view path) {
  core::Checkpoint checkpoint = run_.open(address_of(path));
  core::settle_selection(checkpoint, {});
  core::Proof proof(checkpoint, run_);
  (is_small(checkpoint) ? core::scan : core::scan_headers)(checkpoint, run_.analyzers, run_.workers());
  proof.verify(checkpoint, is_small(checkpoint));
  return checkpoint;
}

bool Analysis::report(core::Checkpoint checkpoint) {
  run_.judge.judge(checkpoint);
  checkpoint.close();
  const bool is_whole = was_read_whole(checkpoint);
  const std::size_t lost = checkpoint.coverage().lost;
  core::Report report = run_.empty_report();
  report.checkpoints.push_back(std::move(checkpoint));
  write_reports(report);
  if (this == &in_full() && lost > 0 && report.exit_code() == core::ExitCode::pass) fail("a lost tensor passed");
  return is_whole;
}

}  // namespace lens::fuzz
