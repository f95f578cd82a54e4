lens_plugin_library(alignment SOURCES alignment.cpp names.cpp views.cpp)
lens_plugin_library(mapping
  SOURCES export_content.cpp export_folding.cpp export_names.cpp export_pairing.cpp exports.cpp mapping.cpp origins.cpp
          pattern.cpp scope.cpp transform.cpp
  LIBRARIES alignment fmt::fmt json_walk PkgConfig::re2)
