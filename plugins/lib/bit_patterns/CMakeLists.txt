lens_plugin_library(lens_bit_patterns LIBRARIES PkgConfig::hwy)
