lens_plugin_library(integer_codes LIBRARIES quantization PkgConfig::hwy)
