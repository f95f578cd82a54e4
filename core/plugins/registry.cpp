#include "plugins/registry.hpp"

#include <cstdlib>

#include <lens/sdk/tensor.hpp>

#include "plugins/blame.hpp"
#include "plugins/library.hpp"
#include "support/secrets.hpp"
#include "support/text.hpp"

namespace lens::core {
namespace {

template <class... Pointers>
void require(const Plugin& plugin, std::string_view extension, Pointers... mandatory) {
  const auto is_null = [](auto pointer) { return pointer == nullptr; };
  if ((is_null(mandatory) || ...)) throw plugin.fault(fmt::format("its {} lacks a mandatory field", extension));
}

template <class Table>
void add_with_id(std::deque<Offer<Table>>& offers, Plugin& plugin, std::string_view kind, const Table& table) {
  for (const Offer<Table>& other : offers) {
    if (std::string_view(other.table.id) == table.id) {
      throw plugin_error(fmt::format("the {} '{}' is offered by both {} and {}. Remove one, or give it another id.",
                                     kind, table.id, other.plugin->path, plugin.path));
    }
  }
  offers.push_back({&plugin, table, table.id});
  plugin.offers.push_back(fmt::format("{} {}", kind, table.id));
}

template <class... Lists>
void withdraw(const Plugin& plugin, Lists&... lists) {
  (std::erase_if(lists, [&](const auto& offer) { return offer.plugin == &plugin; }), ...);
}

template <class Table>
void check_declarations(const Plugin& plugin, const Table& table) {
  if (table.option_count > 0) require(plugin, "list of options", table.options);
  if (table.metric_count > 0) require(plugin, "list of metrics", table.metrics);
  for (std::size_t i = 0; i < table.option_count; ++i) {
    require(plugin, "list of options", table.options[i]);
    const lens_option_info option = widened(table.options[i]);
    require(plugin, "option", option.name, option.default_value, option.description);
  }
  for (std::size_t i = 0; i < table.metric_count; ++i) {
    require(plugin, "list of metrics", table.metrics[i]);
    const lens_metric_info metric = widened(table.metrics[i]);
    require(plugin, "metric", metric.name, metric.description);
    const std::string_view name = metric.name;
    if (name.empty() || name[0] < 'a' || name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") != name.npos) {
      throw plugin.fault(fmt::format("the metric name '{}' is not of the form [a-z][a-z0-9_]*", name));
    }
  }
}

}  // namespace

Error Plugin::reported(const Error& error) const {
  // A C library reports a refusal of memory as it does a fault of the disk or the network.
  constexpr std::size_t working_bytes = 2 << 20;
  if (error.status() == LENS_UNAVAILABLE && !has_room_for(working_bytes)) return out_of_memory();
  const Error safe = is_transport ? Error(error.status(), scrubbed(error.what())) : error;
  return error.status() > LENS_OK && error.status() < LENS_FAILED ? safe : fault(safe);
}

Error Plugin::fault(const Error& error) const { return blamed(fmt::format("'{}' ({})", id, path), error); }

lens_analyzer checked_analyzer(const Plugin& plugin, std::string_view extension, const lens_analyzer* declared) {
  const lens_analyzer t = widened(declared);
  require(plugin, extension, t.id, t.description);
  if (extension == LENS_EXT_WHOLE) {
    require(plugin, extension, t.measure, t.match_count > 0 ? t.match : nullptr);
    for (const char* glob : std::span(t.match, t.match_count)) require(plugin, extension, glob);
    if (t.instance == nullptr) require(plugin, extension, t.create, t.destroy);
  } else {
    require(plugin, extension, t.create, t.destroy, t.begin_slab, t.update, t.merge, t.finish_tensor, t.destroy_state);
  }
  if (t.export_tally != nullptr) require(plugin, extension, t.import_tally);
  check_declarations(plugin, t);
  return t;
}

bool declares_metric(const AnalyzerOffer& offer, std::string_view name) {
  return std::ranges::any_of(std::span(offer.table.metrics, offer.table.metric_count),
                             [&](const lens_metric_info* metric) {
                               return metric->name == name && (metric->flags & LENS_METRIC_SUMMARY) == 0;
                             });
}

std::vector<std::string> declared_names(const char* names) { return split(names != nullptr ? names : "", ' '); }

std::vector<std::string> Registry::search_path(std::vector<std::string> folders) {
  if (const char* path = std::getenv("LENS_PLUGIN_PATH")) {
    for (std::string& folder : split(path, ':')) folders.push_back(std::move(folder));
  }
  for (const std::string& folder : folders) {
    if (!is_folder(folder)) {
      throw plugin_error(fmt::format("there is no plugin folder {}. Check --plugin-dir and LENS_PLUGIN_PATH.", folder));
    }
  }
  folders.push_back(bundled_plugin_folder());
  return folders;
}

Registry::Registry(std::vector<std::string> folders) : folders_(std::move(folders)) {
  for (const std::string& folder : folders_) {
    load_folder(folder);
    waiting_.push_back({folder + "/formats", true});
    waiting_.push_back({folder + "/formats/on-demand", true});
    waiting_.push_back({folder + "/on-demand", false});
  }
  for (const FormatOffer& format : formats_) add_file_types(format);
}

void Registry::add_file_types(const FormatOffer& format) {
  if (format.table.file_type_count > 0) require(*format.plugin, "list of file types", format.table.file_types);
  for (const lens_file_type* declared : std::span(format.table.file_types, format.table.file_type_count)) {
    require(*format.plugin, "list of file types", declared);
    lens_file_type& type = file_types_.emplace_back(widened(declared));
    if (type.names == nullptr) type.names = "";
    if (type.description == nullptr) type.description = "";
    file_type_pointers_.push_back(&type);
  }
}

void Registry::load_on_demand() {
  for (WaitingFolder& folder : waiting_) load(folder);
}

void Registry::load_transports() {
  for (WaitingFolder& folder : waiting_) {
    if (!folder.holds_formats) load(folder);
  }
}

void Registry::load(WaitingFolder& folder) {
  const std::lock_guard lock(mutex_);
  if (folder.is_loaded) return;
  load_folder(folder.path, folder.holds_formats, &folder - waiting_.data() + 1);
  folder.is_loaded = true;
}

std::vector<const FormatOffer*> Registry::formats_of_round(std::size_t round) {
  if (round > 0) load(waiting_[round - 1]);
  std::vector<const FormatOffer*> offers = formats();
  std::erase_if(offers, [&](const FormatOffer* offer) { return offer->plugin->round != round; });
  return offers;
}

void Registry::load_commands() {
  const std::lock_guard lock(mutex_);
  for (const std::string& folder : folders_) load_folder(folder + "/commands");
}

void Registry::load_clusters() {
  const std::lock_guard lock(mutex_);
  for (const std::string& folder : folders_) load_folder(folder + "/clusters", true);
}

void Registry::load_folder(const std::string& folder, bool gives_way, std::size_t round) {
  if (!is_folder(folder)) return;
  for (const std::string& path : libraries_in(folder)) {
    if (contains(plugins_, path, &Plugin::path)) continue;
    const lens_plugin* declared = enter_library(path);
    if (gives_way && has_rival(declared)) continue;
    add(declared, path);
    plugins_.back().round = round;
  }
}

// A team's own plugin for a format keeps working when a release bundles one of the same id.
bool Registry::has_rival(const lens_plugin* declared) const {
  if (declared == nullptr || declared->abi_version != LENS_ABI_VERSION) return false;
  const lens_plugin info = widened(declared);
  if (info.id == nullptr) return false;
  const std::string_view id = info.id;
  return contains(plugins_, id, &Plugin::id) ||
         contains(formats_, id, [](const FormatOffer& other) { return other.table.id; });
}

void Registry::add(const lens_plugin* declared, const std::string& path) {
  const std::lock_guard lock(mutex_);
  if (declared == nullptr)
    throw plugin_error(fmt::format("the plugin {} could not start. Rebuild or remove it.", path));
  if (declared->abi_version != LENS_ABI_VERSION) {
    throw plugin_error(
        fmt::format("the plugin {} was built for version {} of the plugin interface, and this lens has "
                    "version {}. Rebuild it against this SDK.",
                    path, declared->abi_version, LENS_ABI_VERSION));
  }
  const lens_plugin info = widened(declared);
  if (info.id == nullptr || info.version == nullptr || info.description == nullptr) {
    throw plugin_error(fmt::format("the plugin {} lacks an id, a version or a description. Give it all three.", path));
  }
  for (const Plugin& other : plugins_) {
    if (other.id == info.id) {
      throw plugin_error(fmt::format("{} and {} both have the plugin id '{}'. Remove one, or give it another id.",
                                     other.path, path, info.id));
    }
  }
  Plugin& plugin = plugins_.emplace_back(Plugin{info.id, info.version, info.description, path});
  try {
    if (info.extension_count > 0) require(plugin, "list of extensions", info.extensions);
    for (std::size_t i = 0; i < info.extension_count; ++i) add_extension(plugin, info.extensions[i]);
  } catch (...) {
    // Otherwise the next run would take it for loaded, and use what came before the fault.
    withdraw(plugin, transports_, formats_, classifiers_, analyzers_, commands_, loaders_, schemes_, digests_,
             clusters_);
    plugins_.pop_back();
    throw;
  }
}

void Registry::add_extension(Plugin& plugin, const lens_extension& extension) {
  require(plugin, "extension", extension.name, extension.table);
  const std::string_view name = extension.name;
  if (name == LENS_EXT_TRANSPORT) {
    const auto t = widened(static_cast<const lens_transport*>(extension.table));
    require(plugin, name, t.schemes, t.create, t.destroy, t.open, t.read, t.check_unchanged, t.close, t.list, t.join,
            t.display);
    transports_.push_back({&plugin, t});
    plugin.is_transport = true;
    plugin.offers.push_back(fmt::format("transport {}", t.schemes));
  } else if (name == LENS_EXT_FORMAT) {
    const auto t = widened(static_cast<const lens_format*>(extension.table));
    require(plugin, name, t.id, t.description, t.probe, t.describe, t.close);
    add_with_id(formats_, plugin, "format", t);
  } else if (name == LENS_EXT_CLASSIFIER) {
    const auto t = widened(static_cast<const lens_classifier*>(extension.table));
    require(plugin, name, t.classify);
    classifiers_.push_back({&plugin, t});
    plugin.offers.emplace_back("classifier");
  } else if (name == LENS_EXT_ANALYZER || name == LENS_EXT_PAIR || name == LENS_EXT_WHOLE) {
    add_with_id(analyzers_, plugin,
                name == LENS_EXT_PAIR    ? "two-input analyzer"
                : name == LENS_EXT_WHOLE ? "whole-tensor analyzer"
                                         : "analyzer",
                checked_analyzer(plugin, name, static_cast<const lens_analyzer*>(extension.table)));
    analyzers_.back().extension = name;
  } else if (name == LENS_EXT_LOADER) {
    const auto t = widened(static_cast<const lens_loader*>(extension.table));
    require(plugin, name, t.id, t.load, t.analyzer, t.close);
    add_with_id(loaders_, plugin, "loader", t);
  } else if (name == LENS_EXT_SCHEME) {
    const auto t = widened(static_cast<const lens_scheme*>(extension.table));
    require(plugin, name, t.id, t.description, t.recognise, t.close);
    add_with_id(schemes_, plugin, "scheme", t);
  } else if (name == LENS_EXT_DIGEST) {
    const auto t = widened(static_cast<const lens_digest*>(extension.table));
    require(plugin, name, t.id, t.create, t.update, t.finish, t.destroy);
    add_with_id(digests_, plugin, "digest", t);
  } else if (name == LENS_EXT_CLUSTER) {
    const auto t = widened(static_cast<const lens_cluster*>(extension.table));
    require(plugin, name, t.id, t.join, t.exchange, t.leave);
    add_with_id(clusters_, plugin, "cluster", t);
  } else if (name == LENS_EXT_COMMAND) {
    const auto t = widened(static_cast<const lens_command*>(extension.table));
    require(plugin, name, t.id, t.operands, t.summary, t.examples, t.create, t.destroy, t.run, t.write_verdict,
            t.write_text, t.write_json, t.write_table);
    check_declarations(plugin, t);
    add_with_id(commands_, plugin, "command", t);
  } else {
    plugin.offers.push_back(fmt::format("{} (not known to this lens)", name));
  }
}

template <class Item, class Predicate>
const Item* Registry::find(const std::deque<Item>& items, Predicate matches) {
  const std::lock_guard lock(mutex_);
  for (const bool with_formats : {std::is_same_v<Item, FormatOffer>, true}) {
    for (WaitingFolder& folder : waiting_) {
      if ((with_formats || !folder.holds_formats) && std::ranges::none_of(items, matches)) load(folder);
    }
  }
  const auto found = std::ranges::find_if(items, matches);
  return found == items.end() ? nullptr : &*found;
}

const TransportOffer* Registry::find_transport(std::string_view scheme) {
  return find(transports_, [&](const TransportOffer& offer) { return has_word(offer.table.schemes, scheme); });
}

const FormatOffer* Registry::find_format(std::string_view id) {
  return find(formats_, [&](const FormatOffer& offer) { return offer.table.id == id; });
}

const AnalyzerOffer* Registry::find_analyzer(std::string_view id) {
  return find(analyzers_, [&](const AnalyzerOffer& offer) { return offer.table.id == id; });
}

const AnalyzerOffer* Registry::find_analyzer_of(std::string_view metric) {
  return find(analyzers_,
              [&](const AnalyzerOffer& offer) { return !takes_pairs(offer) && declares_metric(offer, metric); });
}

const AnalyzerOffer* Registry::find_analyzer_with(std::uint32_t flag) {
  return find(analyzers_, [&](const AnalyzerOffer& offer) { return (offer.table.flags & flag) != 0; });
}

const DigestOffer* Registry::find_digest(std::string_view id) {
  return find(digests_, [&](const DigestOffer& offer) { return offer.table.id == id; });
}

void Registry::require_plugins() const {
  if (!plugins().empty()) return;
  throw plugin_error(
      fmt::format("there are no plugins in {}, and without them lens can read nothing. Reinstall lens, or "
                  "name a folder with --plugin-dir or LENS_PLUGIN_PATH.",
                  joined(folders_, " or ")));
}

}  // namespace lens::core
