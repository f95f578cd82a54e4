lens_plugin_library(json_walk SOURCES json_walk.cpp LIBRARIES fmt::fmt nlohmann_json::nlohmann_json)
