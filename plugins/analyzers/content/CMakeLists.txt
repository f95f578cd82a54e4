pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET GLOBAL libxxhash)

lens_plugin_library(lens_content SOURCES duplicates.cpp hash.cpp LIBRARIES fmt::fmt alignment PkgConfig::xxhash)
lens_bundled_plugin(content SOURCES content.cpp LIBRARIES lens_content)
