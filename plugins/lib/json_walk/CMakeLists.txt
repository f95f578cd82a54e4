lens_plugin_library(json_walk SOURCES json.cpp json_walk.cpp LIBRARIES encoding fmt::fmt)
