add_library(lens_sdk INTERFACE)
add_library(lens::sdk ALIAS lens_sdk)
target_include_directories(lens_sdk INTERFACE "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>")
target_compile_features(lens_sdk INTERFACE cxx_std_20)

include(cmake/lens_add_plugin.cmake)
