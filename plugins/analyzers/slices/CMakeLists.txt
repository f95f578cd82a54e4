lens_plugin_library(lens_slices LIBRARIES fmt::fmt PkgConfig::hwy)
lens_bundled_plugin(slices SOURCES plugin.cpp LIBRARIES lens_slices)
# At -O2, g++ vectorises only loops whose length it knows.
target_compile_options(lens_slices PRIVATE "$<$<CONFIG:Release>:-O3>")
