lens_bundled_plugin(unknown-scheme SOURCES layers.cpp unknown.cpp LIBRARIES quantization)
