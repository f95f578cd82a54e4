lens_plugin_library(file_names SOURCES file_names.cpp LIBRARIES fmt::fmt)
