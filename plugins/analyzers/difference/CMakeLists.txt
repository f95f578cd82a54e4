pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET GLOBAL libxxhash)

lens_plugin_library(lens_difference
  SOURCES accumulator.cpp cast.cpp distances.cpp hints.cpp kernels.cpp
  LIBRARIES PkgConfig::hwy PkgConfig::xxhash)
# A fused multiply-add would move the edge of the tolerance away from NumPy's.
target_compile_options(lens_difference PRIVATE -ffp-contract=off)
lens_bundled_plugin(difference FOR_COMMANDS SOURCES plugin.cpp LIBRARIES lens_difference)
