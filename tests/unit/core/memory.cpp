#include "memory.hpp"

#include <zlib.h>

#include <array>

#include <lens/sdk/analyzer.hpp>

#include "catalog/describe.hpp"
#include "scan/scan.hpp"

namespace lens::core {
namespace {

std::string_view current_file;
Distance current_distance = Distance::local;
const Describe* current_describe = nullptr;
Hooks current_hooks;

struct MemoryFile final : lens::File {
  [[nodiscard]] std::uint64_t size() const override { return current_file.size(); }
  [[nodiscard]] std::uint32_t parallel_reads() const override { return current_distance == Distance::remote ? 3 : 0; }
  void read(std::uint64_t offset, void* out, std::size_t length) override {
    current_hooks.before_read(offset, length);
    if (current_file.copy(static_cast<char*>(out), length, offset) != length) throw std::logic_error("past the end");
  }
  void prefetch(std::uint64_t offset, std::size_t length) noexcept override { current_hooks.prefetch(offset, length); }
};

struct MemoryTransport {
  static constexpr const char* schemes = "memory";

  explicit MemoryTransport(const lens::Options& /*options*/) {}
  static lens::Opened open(std::string_view, bool) { return {LENS_ENTRY_FILE, std::make_unique<MemoryFile>()}; }
  static std::vector<lens::Entry> list(std::string_view) { return {}; }
  static std::string join(std::string_view, bool, std::string_view path) { return std::string(path); }
  static std::string display(std::string_view address) { return std::string(address); }
};

struct DescribedFormat {
  static constexpr const char* id = "described";
  static constexpr const char* description = "Whatever the test says";

  static std::uint32_t probe(const lens::Target&) { return LENS_MATCH_CERTAIN; }
  static void describe(const lens::Target& target, lens::Catalog& catalog) {
    (*current_describe)(target.source(), catalog);
  }
};

// Also holds the host to the order of blocks and slabs that it promises.
struct Fingerprint {
  struct State {
    std::uint64_t first = 0;
    std::uint64_t count = 0;
    std::uint64_t bytes = 0;
    uLong crc = 0;
  };

  static lens::AnalyzerSpec spec() { return {"fingerprint", "Hashes the elements", {}, {{"crc", "Their CRC-32"}}}; }

  static void update(State& state, const lens::Block& block) {
    const auto bytes = block.raw<char>();
    if (state.count == 0) state.first = block.first_element();
    append(state, {block.first_element(), block.size(), bytes.size(), fingerprint({bytes.data(), bytes.size()})});
  }

  static void merge(State& state, const State& next) {
    current_hooks.before_merge();
    append(state, next);
  }

  static void append(State& state, const State& next) {
    if (next.first != state.first + state.count) throw std::logic_error("elements came out of order");
    state.crc = crc32_combine(state.crc, next.crc, static_cast<z_off_t>(next.bytes));
    state.count += next.count;
    state.bytes += next.bytes;
  }

  static void finish(const State& state, const lens::Tensor&, lens::Metrics& metrics) { metrics.set("crc", state.crc); }
};

// The first reading is fetched ahead, and the second is made as that of a sibling is.
struct WholeFingerprint {
  static lens::AnalyzerSpec spec() {
    return {.id = "whole", .description = "", .metrics = {{"first", ""}, {"second", ""}}, .match = {"**"}};
  }

  static void measure(const lens::Tensor& tensor, const lens::WholeTensors& checkpoint, lens::Metrics& metrics) {
    for (const char* name : {"first", "second"}) {
      const auto bytes = checkpoint.raw<char>(checkpoint.find(tensor.name()).value());
      metrics.set(name, fingerprint({bytes.data(), bytes.size()}));
    }
  }
};

}  // namespace

Checkpoint scan_memory(std::string_view file, const Describe& describe, unsigned workers, Distance distance,
                       const Hooks* hooks) {
  static const std::array extensions{lens::transport<MemoryTransport>(), lens::format<DescribedFormat>(),
                                     lens::analyzer<Fingerprint>(), lens::analyzer<WholeFingerprint>()};
  const lens_plugin plugin{LENS_ABI_VERSION, sizeof plugin, "memory", "1", "", extensions.data(), extensions.size()};
  current_file = file;
  current_distance = distance;
  current_describe = &describe;
  current_hooks = hooks != nullptr ? *hooks : Hooks();
  Registry registry;
  registry.add(&plugin, "linked in");
  Transports transports(registry, {});
  std::vector<AnalyzerChoice> choices{{registry.find_analyzer("fingerprint"), {}}};
  if (current_hooks.reads_whole) choices.push_back({registry.find_analyzer("whole"), {}});
  const AnalyzerSet analyzers(choices);
  Checkpoint checkpoint = open_checkpoint("memory://file", registry, transports, {nullptr, workers});
  Cluster alone;
  scan(checkpoint, analyzers, {workers, alone});
  checkpoint.close();
  return checkpoint;
}

std::uint32_t fingerprint(std::string_view bytes) {
  return static_cast<std::uint32_t>(crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
}

std::string deflated(std::string_view bytes) {
  uLongf size = compressBound(bytes.size());
  std::string out(size, '\0');
  compress2(reinterpret_cast<Bytef*>(out.data()), &size, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size(), 1);
  return out.substr(2, size - 6);  // without zlib's header and trailer
}

}  // namespace lens::core
