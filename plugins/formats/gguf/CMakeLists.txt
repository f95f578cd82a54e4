lens_bundled_plugin(gguf FORMAT LIBRARIES file_names fmt::fmt json_walk safetensors_header PkgConfig::hwy)
target_compile_options(gguf PRIVATE -ffp-contract=off)
include(codebooks.cmake)
