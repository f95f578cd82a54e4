// What the weight matrices of one network have in common. Peers agree with each other in a model that is wrong
// everywhere, so only these measures show it.
#include <algorithm>
#include <array>
#include <cmath>
#include <lens/vocabulary/metadata.hpp>
#include <lens/vocabulary/tags.hpp>
#include <map>
#include <set>
#include <unordered_set>

#include "checkpoint_metrics.hpp"
#include "lib/dotted/dotted.hpp"
#include "lib/json_walk/json.hpp"

namespace lens::stats {
namespace {

// Fewer values have no distribution to speak of.
constexpr std::uint64_t fewest_values = 32;
// A smaller module may have a scale of its own, as StyleGAN's mapping network has.
constexpr std::size_t fewest_matrices_of_a_module = 16;

struct Network {
  std::vector<double> p99s;
  std::vector<double> octaves;
  std::size_t constants = 0;
  std::size_t pruned = 0;
  bool has_own_file = false;
};

struct Measures {
  double matrices;
  double p99;
  double peak_p99;
  double octaves;
  double constant_share;
  bool is_pruned;  // which leaves only the largest magnitudes

  // Weight decay can collapse one network of a working model, but it leaves no even scale behind.
  [[nodiscard]] bool has_even_scale() const { return p99 > std::max(1e-20, peak_p99 / 1000); }
  // The quartiles of drawn or trained weights lie about 2 octaves apart. BF16 has 3 more exponent bits than F16, so
  // reading one as the other divides or multiplies that by 8.
  [[nodiscard]] bool is_like_bf16() const {
    return !is_pruned && octaves > 0.1 && octaves < 0.6 && p99 > 1.02 && p99 < 2.6;
  }
  [[nodiscard]] bool is_like_f16() const { return octaves > 10 && octaves < 26 && (p99 < 0.1 || matrices >= 16); }
};

std::string_view top_level_of(const Tensor& tensor) { return tensor.name().substr(0, tensor.name().find('.')); }

// Codes are on no natural scale, and neither is what starts at zero.
bool is_weight_matrix(const Tensor& tensor, bool has_kernels) {
  if (!tensor.is_floating() || tensor.is_alias() || traits(tensor.dtype()).bytes == 1) return false;
  // A recommender may be nothing but tables. Embeddings that are not named as weights may be data.
  const bool is_table = !has_kernels && tensor.bucket() == bucket::embedding && tensor.name().ends_with("weight");
  if (tensor.bucket() != bucket::kernel && tensor.bucket() != bucket::adapter && !is_table) return false;
  if (tensor.has_tag(tag::unknown_kind) && tensor.layer() == unknown) return false;
  const auto is_tag = [&](const char* tag) { return tensor.has_tag(tag); };
  return tensor.element_count() >= fewest_values &&
         std::ranges::count_if(tensor.shape(), [](std::uint64_t length) { return length > 1; }) >= 2 &&
         std::ranges::none_of(std::array{tag::zero_start, tag::mask, tag::packed, tag::codes}, is_tag);
}

// Other arrays are saved under the names of layers too.
bool has_values_of_weights(const Tensor& tensor, double min, double max, double p99) {
  constexpr double next_to_subnormal = 1e-37;
  constexpr double largest_activation = 1e4;
  if (p99 == 0 || min == max) return p99 > 0;
  if (tensor.has_tag(tag::unknown_kind) && p99 > 10 && p99 < largest_activation) return false;
  if (min < 0 && max > 0) return true;
  // Counts, probabilities and pruning masks have one sign. Widened values in the wrong byte order lose theirs.
  const bool are_counts = min == std::floor(min) && max == std::floor(max);
  return p99 < next_to_subnormal || (p99 > 10 && !are_counts);
}

// The parts of a folder are listed under the names of their files or subfolders.
bool is_named_after_its_file(const Checkpoint& checkpoint, const Tensor& tensor) {
  const std::optional<Place> place = checkpoint.locate(tensor, 0);
  if (!place) return false;
  std::string_view path = place->file;
  const std::string_view file = path.substr(path.rfind('/') + 1);
  path.remove_suffix(std::min(path.size(), file.size() + 1));
  const std::string_view name = top_level_of(tensor);
  return name == file.substr(0, file.find('.')) || name == path.substr(path.rfind('/') + 1);
}

// The standard deviations that the configs, and those nested in them, say that new matrices are drawn with.
std::set<double> initializer_ranges(const Checkpoint& checkpoint) {
  std::set<double> ranges;
  for (const Document& document : checkpoint.documents()) {
    if (document.name != document_name::config) continue;
    const json_walk::Json config = json_walk::Json::parse(document.json);
    for (std::vector<const json_walk::Json*> left{&config}; !left.empty();) {
      const json_walk::Json& value = *left.back();
      left.pop_back();
      if (const double range = value.number().value_or(0); value.key() == "initializer_range" && range > 0)
        ranges.insert(range);
      for (const json_walk::Json& member : value.members()) left.push_back(&member);
    }
  }
  return ranges;
}

// The 99th percentile of a normal draw is 2.6 standard deviations, and less if its tails are cut off.
bool is_drawn_with_one_of(const std::set<double>& ranges, double p99) {
  const auto range = ranges.lower_bound(p99 / 3);
  return range != ranges.end() && *range <= p99 / 1.5;
}

Measures measures_of(Network& network) {
  const auto count = static_cast<double>(network.p99s.size());
  return {count,
          median(network.p99s),
          std::ranges::max(network.p99s),
          median(network.octaves),
          static_cast<double>(network.constants) / count,
          2 * network.pruned > network.p99s.size()};
}

}  // namespace

void measure_networks(Checkpoint& checkpoint, const Peers& peers) {
  std::unordered_set<std::string_view> scaled_modules;
  for (const Tensor& tensor : checkpoint.tensors()) {
    if (tensor.bucket() == bucket::quant_scale) scaled_modules.insert(prefix_of(tensor.name()));
  }
  const bool has_kernels =
      std::ranges::any_of(checkpoint.tensors(), [](const Tensor& tensor) { return is_weight_matrix(tensor, true); });
  Network whole;
  std::map<std::string_view, Network> modules;
  for (const Tensor& tensor : checkpoint.tensors()) {
    if (!is_weight_matrix(tensor, has_kernels)) continue;
    if (!tensor.is_decoded() && !scaled_modules.empty() && scaled_modules.contains(prefix_of(tensor.name()))) continue;
    const auto metric = [&](std::string_view name) { return checkpoint.metric(tensor, name).value_or(0); };
    const double p99 = metric("p99_abs");
    const double min = metric("min");
    const double max = metric("max");
    if (!has_values_of_weights(tensor, min, max, p99)) continue;
    const auto [module, is_new] = modules.try_emplace(top_level_of(tensor));
    if (is_new) module->second.has_own_file = is_named_after_its_file(checkpoint, tensor);
    for (Network* network : {&whole, &module->second}) {
      network->p99s.push_back(p99);
      network->octaves.push_back(metric("octaves"));
      network->constants += min == max ? 1 : 0;
      network->pruned += metric("sparsity") > 0.4 ? 1 : 0;
    }
  }
  if (modules.empty()) return;

  const Measures of_whole = measures_of(whole);
  std::map<std::string_view, Measures> apart;
  for (auto& [name, module] : modules) {
    if (module.has_own_file || module.p99s.size() >= fewest_matrices_of_a_module) apart[name] = measures_of(module);
  }
  const auto network_of = [&](const Tensor& tensor) -> const Measures& {
    const auto own = apart.find(top_level_of(peers.original_of(tensor)));
    return own == apart.end() ? of_whole : own->second;
  };
  const std::set<double> ranges = initializer_ranges(checkpoint);
  double model_peak = NAN;
  for (const Tensor& tensor : checkpoint.tensors()) {
    if (tensor.in_global() && checkpoint.metric(tensor, "nan_count"))
      model_peak = std::fmax(model_peak, network_of(tensor).peak_p99);
  }
  checkpoint.for_each_tensor([&](const Tensor& tensor) {
    if (!tensor.is_floating()) return;
    const Measures& measures = network_of(tensor);
    checkpoint.set_metric(tensor, "network_matrices", measures.matrices);
    checkpoint.set_metric(tensor, "network_p99", measures.p99);
    checkpoint.set_metric(tensor, "network_peak_p99", measures.peak_p99);
    checkpoint.set_metric(tensor, "network_octaves", measures.octaves);
    checkpoint.set_metric(tensor, "network_constant_share", measures.constant_share);
    checkpoint.set_metric(tensor, "network_reach",
                          measures.has_even_scale() ? measures.peak_p99 : std::max(model_peak, measures.peak_p99));
    checkpoint.set_metric(tensor, "network_is_as_drawn", is_drawn_with_one_of(ranges, measures.p99) ? 1 : 0);
    checkpoint.set_metric(tensor, "network_like_bf16", measures.is_like_bf16() ? 1 : 0);
    checkpoint.set_metric(tensor, "network_like_f16", measures.is_like_f16() ? 1 : 0);
  });
}

}  // namespace lens::stats
