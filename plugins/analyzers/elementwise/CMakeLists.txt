pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET GLOBAL libxxhash)

lens_plugin_library(lens_elementwise LIBRARIES PkgConfig::hwy PkgConfig::xxhash)
# A fused multiply-add would move the edge of the tolerance away from NumPy's.
target_compile_options(lens_elementwise PRIVATE -ffp-contract=off)
# Users know the plugin and its analyzer as `difference`.
lens_bundled_plugin(difference FOR_COMMANDS SOURCES plugin.cpp LIBRARIES lens_elementwise)
