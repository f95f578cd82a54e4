lens_plugin_library(zip SOURCES directory.cpp member.cpp LIBRARIES codecs fmt::fmt PkgConfig::isal)
