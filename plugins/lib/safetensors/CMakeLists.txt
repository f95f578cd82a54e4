lens_plugin_library(safetensors_header LIBRARIES fmt::fmt json_walk small_floats)
