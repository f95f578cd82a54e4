lens_plugin_library(ranks LIBRARIES file_names json_walk fmt::fmt)
