lens_plugin_library(lens_diff LIBRARIES folding json_walk mapping fmt::fmt)
lens_bundled_plugin(diff FOR_COMMANDS SOURCES plugin.cpp LIBRARIES lens_diff)
lens_embed_rules(diff)
