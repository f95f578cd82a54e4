lens_plugin_library(lens_ranges LIBRARIES fmt::fmt PkgConfig::hwy)
lens_bundled_plugin(ranges SOURCES plugin.cpp LIBRARIES lens_ranges)
