lens_plugin_library(lens_corruption SOURCES float_block.cpp kernels.cpp LIBRARIES PkgConfig::hwy)
lens_bundled_plugin(corruption SOURCES corruption.cpp LIBRARIES lens_corruption)
