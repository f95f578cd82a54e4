lens_plugin_library(lens_buckets)
lens_bundled_plugin(buckets SOURCES plugin.cpp LIBRARIES lens_buckets)
