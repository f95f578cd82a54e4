find_path(RAPIDJSON_INCLUDE_DIR rapidjson/reader.h REQUIRED)
lens_plugin_library(encoding SOURCES encoding.cpp LIBRARIES Boost::headers)
target_include_directories(encoding SYSTEM PUBLIC "${RAPIDJSON_INCLUDE_DIR}")
