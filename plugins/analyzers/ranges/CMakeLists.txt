lens_plugin_library(lens_ranges LIBRARIES fmt::fmt lens_bit_patterns)
lens_bundled_plugin(ranges SOURCES plugin.cpp LIBRARIES lens_ranges)
