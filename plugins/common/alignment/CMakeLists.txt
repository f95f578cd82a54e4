lens_plugin_library(alignment SOURCES alignment.cpp names.cpp)
