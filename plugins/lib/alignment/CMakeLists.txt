lens_plugin_library(alignment SOURCES alignment.cpp names.cpp views.cpp)
lens_plugin_library(mapping
  SOURCES mapping.cpp pattern.cpp scope.cpp transform.cpp
  LIBRARIES alignment fmt::fmt PkgConfig::re2)
