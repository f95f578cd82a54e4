#include "plugins/detectors.hpp"

#include "support/text.hpp"

namespace lens::core {

Detectors::Detectors(const std::vector<std::string>& paths, Registry& registry) {
  const std::vector<const LoaderOffer*> loaders = registry.loaders();
  std::vector<std::vector<lens_str>> files(loaders.size());
  for (const std::string& path : paths) {
    const auto takes = [&](const LoaderOffer* loader) { return path.ends_with(loader->table.id); };
    const auto loader = std::ranges::find_if(loaders, takes);
    if (loader == loaders.end()) {
      throw plugin_error(fmt::format(
          "no plugin loads --detector {}. Name a file that ends in {}; a compiled plugin is loaded with "
          "--plugin-dir.",
          path, joined(texts_of(loaders, [](const LoaderOffer* other) { return other->table.id; }), " or ")));
    }
    files[loader - loaders.begin()].push_back(to_c(path));
  }
  for (std::size_t i = 0; i < loaders.size(); ++i) {
    if (!files[i].empty()) load(*loaders[i], files[i]);
  }
}

void Detectors::load(const LoaderOffer& loader, const std::vector<lens_str>& paths) {
  // A failure is that of the user's file, so the loader is not blamed.
  void* loaded = detail::call_for<void*>(loader.table.load, paths.data(), paths.size());
  loaded_.emplace_back(loaded, loader.table.close);
  for (std::size_t i = 0; const lens_analyzer* table = loader.table.analyzer(loaded, i); ++i)
    offers_.push_back(
        {loader.plugin, checked_analyzer(*loader.plugin, LENS_EXT_WHOLE, table), table->id, LENS_EXT_WHOLE});
}

}  // namespace lens::core
