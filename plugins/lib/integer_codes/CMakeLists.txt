lens_plugin_library(integer_codes LIBRARIES quantization PkgConfig::hwy)
# A fused multiply-add would round otherwise than the libraries do.
target_compile_options(integer_codes PRIVATE -ffp-contract=off)
