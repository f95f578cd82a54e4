add_library(lens_sdk INTERFACE)
add_library(lens::sdk ALIAS lens_sdk)
target_include_directories(lens_sdk INTERFACE "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>")
target_compile_features(lens_sdk INTERFACE cxx_std_20)

include(cmake/lens_add_plugin.cmake)

# The plugin interface only grows, so a later SDK serves whoever asks for an earlier one.
include(CMakePackageConfigHelpers)
write_basic_package_version_file(lensConfigVersion.cmake COMPATIBILITY AnyNewerVersion ARCH_INDEPENDENT)
install(DIRECTORY include/lens DESTINATION include)
install(FILES cmake/lensConfig.cmake "${CMAKE_CURRENT_BINARY_DIR}/lensConfigVersion.cmake"
  cmake/lens_add_plugin.cmake cmake/plugin.map DESTINATION lib/cmake/lens)
