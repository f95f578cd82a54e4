lens_plugin_library(codecs SOURCES codecs.cpp LIBRARIES encoding ZLIB::ZLIB PkgConfig::zstd)
