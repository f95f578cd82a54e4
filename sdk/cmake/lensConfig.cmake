# find_package(lens) gives lens_add_plugin(), the headers as lens::sdk, and the program as lens::lens.
# Paths are relative to this file, so an installation can be moved.

if(CMAKE_VERSION VERSION_LESS 3.18)
  set(lens_FOUND FALSE)
  set(lens_NOT_FOUND_MESSAGE "The lens SDK needs CMake 3.18 or later.")
  return()
endif()

# Links are resolved first, because /lib is often one to /usr/lib.
get_filename_component(_lens_prefix "${CMAKE_CURRENT_LIST_DIR}" REALPATH)
get_filename_component(_lens_prefix "${_lens_prefix}/../../.." ABSOLUTE)

if(NOT TARGET lens::sdk)
  add_library(lens::sdk INTERFACE IMPORTED)
  target_include_directories(lens::sdk INTERFACE "${_lens_prefix}/include")
  # CMake refuses a C++ feature in a project that has only C.
  if(CMAKE_CXX_COMPILER_LOADED)
    target_compile_features(lens::sdk INTERFACE cxx_std_20)
  endif()
endif()
if(NOT TARGET lens::lens)
  add_executable(lens::lens IMPORTED)
  set_target_properties(lens::lens PROPERTIES IMPORTED_LOCATION "${_lens_prefix}/bin/lens")
endif()
unset(_lens_prefix)

include("${CMAKE_CURRENT_LIST_DIR}/lens_add_plugin.cmake")
