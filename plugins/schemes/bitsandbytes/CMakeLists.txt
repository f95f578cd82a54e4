lens_plugin_library(lens_bitsandbytes SOURCES four_bit.cpp LIBRARIES integer_codes)
# A fused multiply-add would round the nested scales otherwise than bitsandbytes does.
target_compile_options(lens_bitsandbytes PRIVATE -ffp-contract=off)
lens_bundled_plugin(bitsandbytes SOURCES plugin.cpp LIBRARIES lens_bitsandbytes)
