cmake_minimum_required(VERSION 3.22)
include(packaging/missing_packages.cmake)
project(lens VERSION 0.1.0 DESCRIPTION "Tells whether a checkpoint can be trusted" LANGUAGES C CXX)

option(LENS_BUILD_TESTS "Build the tests" ON)
option(LENS_WARNINGS_AS_ERRORS "Fail the build on a compiler warning" OFF)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

add_compile_options(-Wall -Wextra -Wpedantic -Wshadow $<$<BOOL:${LENS_WARNINGS_AS_ERRORS}>:-Werror>)
# g++ 12 reports an impossible overlap in std::string concatenation (its bug 105329).
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-restrict>)
if(CMAKE_UNITY_BUILD)
  # g++ takes the sources that a unity file includes for headers.
  add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
endif()
if(NOT CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  # Compute as x86-64 does, where `char` is signed and plain code has no fused multiply-add.
  add_compile_options(-fsigned-char -ffp-contract=off)
endif()
add_link_options(LINKER:--as-needed)

# A conda environment on PATH has copies of some libraries, which do not link with the system's others.
set(CMAKE_FIND_USE_SYSTEM_ENVIRONMENT_PATH OFF)
include(core/dependencies.cmake)

# The build tree has the layout of an installation, so the host finds its plugins the same way in both.
set(LENS_PLUGIN_SUBDIR lib/lens/plugins)
# Libraries outside the system's folders are found where they were linked. CMake would otherwise reserve room for the
# installed search path with empty entries, which stand for the working folder.
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)

add_subdirectory(sdk)
add_subdirectory(core)
add_subdirectory(plugins)
add_subdirectory(share)
add_subdirectory(packaging)
if(LENS_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
