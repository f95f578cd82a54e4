lens_bundled_plugin(file SOURCES file.cpp)
