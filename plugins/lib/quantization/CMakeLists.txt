lens_plugin_library(quantization SOURCES declarations.cpp decoding.cpp mlx.cpp parts.cpp LIBRARIES json_walk fmt::fmt)
lens_plugin_library(scaled_floats SOURCES e2m1.cpp scaled_floats.cpp LIBRARIES quantization PkgConfig::hwy)
