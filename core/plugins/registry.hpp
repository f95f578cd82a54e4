// The loaded plugins, and what each of them offers.
#pragma once

#include <deque>
#include <memory>
#include <mutex>

#include <lens/sdk/file_type.hpp>

#include "model/metric.hpp"

namespace lens::core {

// Something that a plugin allocated, with the plugin's function that frees it.
using Owned = std::unique_ptr<void, void (*)(void*)>;

struct Plugin {
  std::string id;
  std::string version;
  std::string description;
  std::string path;
  std::vector<std::string> offers = {};  // for people: "format safetensors"
  std::size_t round = 0;                 // see `Registry::formats_of_round`

  bool is_transport = false;  // then it is given secrets

  // As lens::call. A fault of the plugin itself gets the plugin's name.
  template <class Function, class... Arguments>
  void call(Function function, Arguments... arguments) const {
    try {
      lens::call(function, arguments...);
    } catch (const Error& error) {
      throw reported(error);
    }
  }

  // Calls `table.create`, and leaves the result to `table.destroy`.
  template <class Table>
  [[nodiscard]] Owned create(const Table& table) const {
    void* created = nullptr;
    call(table.create, &created);
    return {created, table.destroy};
  }

  // Returns what the function writes to the sink that follows these arguments.
  template <class Function, class... Arguments>
  [[nodiscard]] std::string call_for_text(Function function, Arguments... arguments) const {
    std::string text;
    const lens_sink sink = sink_into(text);
    call(function, arguments..., &sink);
    return text;
  }

  [[nodiscard]] Error reported(const Error& error) const;
  [[nodiscard]] Error fault(const Error& error) const;
  [[nodiscard]] Error fault(const std::string& cause) const { return fault(plugin_error(cause)); }
};

template <class Table>
struct Offer {
  const Plugin* plugin;
  Table table;
  std::string_view id = {};  // of the table, if it has one
  std::string_view extension = {};
};

using TransportOffer = Offer<lens_transport>;
using FormatOffer = Offer<lens_format>;
using ClassifierOffer = Offer<lens_classifier>;
using AnalyzerOffer = Offer<lens_analyzer>;
using SchemeOffer = Offer<lens_scheme>;
using DigestOffer = Offer<lens_digest>;
using ClusterOffer = Offer<lens_cluster>;
using CommandOffer = Offer<lens_command>;
using LoaderOffer = Offer<lens_loader>;

inline bool takes_pairs(const AnalyzerOffer& offer) { return offer.extension == LENS_EXT_PAIR; }
inline bool takes_whole_tensors(const AnalyzerOffer& offer) { return offer.extension == LENS_EXT_WHOLE; }
// Throws unless it has all that this extension needs.
lens_analyzer checked_analyzer(const Plugin& plugin, std::string_view extension, const lens_analyzer* declared);
// Among those of single tensors or pairs.
bool declares_metric(const AnalyzerOffer& offer, std::string_view name);
// Those of a field such as `lens_analyzer.needs`.
std::vector<std::string> declared_names(const char* names);

// Of an analyzer or a command.
template <class Table>
std::vector<Metric> metrics_of(const Table& table) {
  std::vector<Metric> metrics;
  for (std::size_t i = 0; i < table.metric_count; ++i) {
    const lens_metric_info info = widened(table.metrics[i]);
    metrics.push_back({info.name, info.description, info.flags, table.id});
  }
  return metrics;
}

// Safe on any thread. What it hands out stays valid, also when more plugins are loaded.
class Registry {
 public:
  // `folders` come first, then those of LENS_PLUGIN_PATH, then the one installed beside the executable.
  static std::vector<std::string> search_path(std::vector<std::string> folders);

  explicit Registry(std::vector<std::string> folders = {});
  Registry(const Registry&) = delete;
  Registry& operator=(const Registry&) = delete;

  // Plugins wait in the subfolders "on-demand", "formats" and "formats/on-demand" until something is not found without
  // them. This loads them all.
  void load_on_demand();
  // The same, without the folders of formats.
  void load_transports();
  // The formats to try on a target, in rounds: first those that are always loaded, and then each waiting folder's.
  // A round loads its folder, and holds the same formats whatever was loaded before.
  [[nodiscard]] std::size_t format_rounds() const { return waiting_.size() + 1; }
  std::vector<const FormatOffer*> formats_of_round(std::size_t round);
  // Those in "commands" subfolders wait too, since plain `lens analyze` has no use for them.
  void load_commands();
  // And so do those in "clusters" subfolders, which only a run on several ranks needs.
  void load_clusters();

  // For plugins that are linked in, as in tests. One that is refused leaves nothing behind.
  void add(const lens_plugin* declared, const std::string& path);

  [[nodiscard]] std::vector<const Plugin*> plugins() const { return pointers(plugins_); }
  [[nodiscard]] std::vector<const TransportOffer*> transports() const { return pointers(transports_); }
  [[nodiscard]] std::vector<const FormatOffer*> formats() const { return pointers(formats_); }
  [[nodiscard]] std::vector<const ClassifierOffer*> classifiers() const { return pointers(classifiers_); }
  [[nodiscard]] std::vector<const AnalyzerOffer*> analyzers() const { return pointers(analyzers_); }
  [[nodiscard]] std::vector<const CommandOffer*> commands() const { return pointers(commands_); }
  [[nodiscard]] std::vector<const LoaderOffer*> loaders() const { return pointers(loaders_); }
  [[nodiscard]] std::vector<const ClusterOffer*> clusters() const { return pointers(clusters_); }
  [[nodiscard]] std::vector<const SchemeOffer*> schemes() const { return pointers(schemes_); }

  // What the formats that are loaded at the start declare. Those that wait never count, so that the answer is the
  // same whatever a run has read before.
  [[nodiscard]] FileTypes file_types() const { return FileTypes(file_type_pointers_); }

  // These load the on-demand plugins if they have to, and return null if there is no such thing.
  const TransportOffer* find_transport(std::string_view scheme);
  const FormatOffer* find_format(std::string_view id);
  const AnalyzerOffer* find_analyzer(std::string_view id);
  const AnalyzerOffer* find_analyzer_of(std::string_view metric);
  const AnalyzerOffer* find_analyzer_with(std::uint32_t flag);  // LENS_ANALYZER_...
  const DigestOffer* find_digest(std::string_view id);

  // Throws if there is not a single plugin.
  void require_plugins() const;

 private:
  template <class Item>
  std::vector<const Item*> pointers(const std::deque<Item>& items) const {
    const std::lock_guard lock(mutex_);
    std::vector<const Item*> all;
    for (const Item& item : items) all.push_back(&item);
    return all;
  }

  template <class Item, class Predicate>
  const Item* find(const std::deque<Item>& items, Predicate matches);

  struct WaitingFolder {
    std::string path;
    bool holds_formats;
    bool is_loaded = false;
  };

  void load(WaitingFolder& folder);
  void load_folder(const std::string& folder, bool gives_way = false, std::size_t round = 0);
  [[nodiscard]] bool has_rival(const lens_plugin* declared) const;
  void add_file_types(const FormatOffer& format);
  void add_extension(Plugin& plugin, const lens_extension& extension);

  std::vector<std::string> folders_;
  std::vector<WaitingFolder> waiting_;
  mutable std::recursive_mutex mutex_;
  std::deque<Plugin> plugins_;
  std::deque<TransportOffer> transports_;
  std::deque<FormatOffer> formats_;
  std::deque<lens_file_type> file_types_;
  std::vector<const lens_file_type*> file_type_pointers_;
  std::deque<ClassifierOffer> classifiers_;
  std::deque<AnalyzerOffer> analyzers_;
  std::deque<CommandOffer> commands_;
  std::deque<LoaderOffer> loaders_;
  std::deque<SchemeOffer> schemes_;
  std::deque<DigestOffer> digests_;
  std::deque<ClusterOffer> clusters_;
};

}  // namespace lens::core
