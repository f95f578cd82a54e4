lens_plugin_library(lens_drift LIBRARIES alignment json_walk saves fmt::fmt)
lens_bundled_plugin(drift FOR_COMMANDS SOURCES plugin.cpp LIBRARIES lens_drift)
lens_embed_rules(drift)
