lens_plugin_library(quantization SOURCES declarations.cpp decoding.cpp json.cpp parts.cpp LIBRARIES json_walk fmt::fmt)
lens_plugin_library(scaled_floats SOURCES scaled_floats.cpp LIBRARIES quantization)
