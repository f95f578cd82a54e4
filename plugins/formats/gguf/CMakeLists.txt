lens_bundled_plugin(gguf FORMAT
  SOURCES cursor.cpp gguf.cpp header.cpp kernels.cpp metadata.cpp split.cpp tensors.cpp types.cpp
  LIBRARIES file_names fmt::fmt json_walk safetensors_header PkgConfig::hwy)
target_compile_options(gguf PRIVATE -ffp-contract=off)
