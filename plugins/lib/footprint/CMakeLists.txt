lens_plugin_library(footprint SOURCES footprint.cpp)
