lens_plugin_library(codecs SOURCES codecs.cpp LIBRARIES ZLIB::ZLIB PkgConfig::zstd)
