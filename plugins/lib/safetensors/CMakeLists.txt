lens_plugin_library(safetensors_header
  SOURCES header.cpp parse.cpp secrets.cpp
  LIBRARIES fmt::fmt json_walk small_floats)
