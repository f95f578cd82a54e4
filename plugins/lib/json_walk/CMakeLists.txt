find_path(RAPIDJSON_INCLUDE_DIR rapidjson/reader.h REQUIRED)
lens_plugin_library(json_walk SOURCES json.cpp json_walk.cpp LIBRARIES fmt::fmt)
target_include_directories(json_walk SYSTEM PRIVATE "${RAPIDJSON_INCLUDE_DIR}")
