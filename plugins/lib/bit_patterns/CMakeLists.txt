lens_plugin_library(lens_bit_patterns SOURCES float_block.cpp kernels.cpp LIBRARIES PkgConfig::hwy)
