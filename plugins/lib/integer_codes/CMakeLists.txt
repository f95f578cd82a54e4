lens_plugin_library(integer_codes
  SOURCES candidate.cpp code_band.cpp decoder.cpp factor_band.cpp kernels.cpp transposition.cpp
  LIBRARIES quantization PkgConfig::hwy)
