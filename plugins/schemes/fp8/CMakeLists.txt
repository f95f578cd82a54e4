lens_bundled_plugin(fp8 SOURCES fp8.cpp scales.cpp LIBRARIES scaled_floats)
