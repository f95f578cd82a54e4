lens_plugin_library(lens_integer
  SOURCES candidate.cpp code_band.cpp decoder.cpp factor_band.cpp kernels.cpp transposition.cpp
  LIBRARIES quantization PkgConfig::hwy)
lens_bundled_plugin(integer SOURCES bytes.cpp config_groups.cpp packed.cpp plugin.cpp qweight.cpp LIBRARIES lens_integer)
