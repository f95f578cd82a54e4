lens_bundled_plugin(torchao LIBRARIES integer_codes scaled_floats)
target_compile_options(torchao PRIVATE -ffp-contract=off)
