lens_plugin_library(json_walk LIBRARIES encoding fmt::fmt)
