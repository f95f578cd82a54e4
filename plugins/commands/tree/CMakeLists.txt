lens_plugin_library(lens_tree LIBRARIES folding footprint fmt::fmt)
lens_bundled_plugin(tree FOR_COMMANDS SOURCES plugin.cpp LIBRARIES lens_tree)
