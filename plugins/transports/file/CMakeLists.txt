lens_plugin_library(hash_list SOURCES hash_list.cpp LIBRARIES encoding PkgConfig::re2)
lens_bundled_plugin(file SOURCES file.cpp known_hashes.cpp LIBRARIES hash_list fmt::fmt)
