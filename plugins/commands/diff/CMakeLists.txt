lens_plugin_library(lens_diff LIBRARIES adapters folding json_walk mapping fmt::fmt PkgConfig::hwy)
lens_bundled_plugin(diff FOR_COMMANDS SOURCES plugin.cpp LIBRARIES lens_diff)
lens_embed_rules(diff)
