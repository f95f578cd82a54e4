lens_bundled_plugin(fp4 SOURCES mxfp4.cpp nvfp4.cpp plugin.cpp LIBRARIES scaled_floats)
