# lens_add_plugin(NAME SOURCES file... [LIBRARIES target...] [OUTPUT_DIRECTORY folder])
#
# Builds NAME.so against the SDK. It exports only the entry point, and an undefined symbol fails the link
# instead of the load.
function(lens_add_plugin name)
  cmake_parse_arguments(PARSE_ARGV 1 plugin "" "OUTPUT_DIRECTORY" "SOURCES;LIBRARIES")
  if(plugin_UNPARSED_ARGUMENTS OR NOT plugin_SOURCES)
    message(FATAL_ERROR "Write lens_add_plugin(${name} SOURCES file... [LIBRARIES target...] [OUTPUT_DIRECTORY folder])")
  endif()
  add_library(${name} MODULE ${plugin_SOURCES})
  target_link_libraries(${name} PRIVATE lens::sdk ${plugin_LIBRARIES})
  if(PROJECT_VERSION)
    target_compile_definitions(${name} PRIVATE LENS_PLUGIN_VERSION="${PROJECT_VERSION}")
  endif()
  set_target_properties(${name} PROPERTIES
    PREFIX "" C_VISIBILITY_PRESET hidden CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  if(plugin_OUTPUT_DIRECTORY)
    set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${plugin_OUTPUT_DIRECTORY}")
  endif()
  target_link_options(${name} PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_FUNCTION_LIST_DIR}/plugin.map")
  set(flags "${CMAKE_C_FLAGS} ${CMAKE_CXX_FLAGS}")
  # Without a build type CMake does not optimise, and a plugin sees every weight.
  if(NOT flags MATCHES "(^| )-O")
    target_compile_options(${name} PRIVATE "$<$<CONFIG:>:-O2>")
  endif()
  # A sanitizer's runtime lives in the host, so its symbols are rightly undefined here.
  if(NOT flags MATCHES "-fsanitize")
    target_link_options(${name} PRIVATE "LINKER:-z,defs")
  endif()
endfunction()
