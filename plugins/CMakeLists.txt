add_custom_target(plugins)

# Highway includes such a file once for each instruction set, so it cannot share a unity build with others.
function(lens_compile_kernels_alone)
  list(FILTER ARGN INCLUDE REGEX "kernels\\.cpp$")
  if(ARGN)
    set_source_files_properties(${ARGN} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  endif()
endfunction()

# A static library that plugins and unit tests link. Its headers are included by their path from plugins/.
# Without SOURCES it has those of its folder, except plugin.cpp.
function(lens_plugin_library name)
  cmake_parse_arguments(PARSE_ARGV 1 library "" "" "SOURCES;LIBRARIES")
  if(NOT library_SOURCES)
    file(GLOB library_SOURCES CONFIGURE_DEPENDS *.cpp)
    list(FILTER library_SOURCES EXCLUDE REGEX "/plugin\\.cpp$")
  endif()
  add_library(${name} STATIC ${library_SOURCES})
  lens_compile_kernels_alone(${library_SOURCES})
  target_include_directories(${name} PUBLIC "${PROJECT_SOURCE_DIR}/plugins")
  target_link_libraries(${name} PUBLIC lens::sdk ${library_LIBRARIES})
endfunction()

# Without SOURCES it has those of its folder.
# ON_DEMAND is for a plugin with heavy libraries: the host loads it only for a target that the others cannot read.
# FORMAT is for a format that is tried only after the common ones; with ON_DEMAND, last of all. Its plugin id is its
# format id, and it gives way to a user's plugin that has either.
# FOR_COMMANDS is for one that plain `lens analyze` does not need.
# CLUSTER is for one that only a run on several ranks loads.
function(lens_bundled_plugin name)
  cmake_parse_arguments(PARSE_ARGV 1 bundled "FORMAT;CLUSTER;ON_DEMAND;FOR_COMMANDS" "" "")
  if(NOT "SOURCES" IN_LIST ARGN)
    file(GLOB sources CONFIGURE_DEPENDS *.cpp)
    list(APPEND bundled_UNPARSED_ARGUMENTS SOURCES ${sources})
  endif()
  set(folder "${LENS_PLUGIN_SUBDIR}")
  if(bundled_FORMAT)
    string(APPEND folder "/formats")
  endif()
  if(bundled_CLUSTER)
    string(APPEND folder "/clusters")
  elseif(bundled_ON_DEMAND)
    string(APPEND folder "/on-demand")
  elseif(bundled_FOR_COMMANDS)
    string(APPEND folder "/commands")
  endif()
  lens_add_plugin(${name} ${bundled_UNPARSED_ARGUMENTS} OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/${folder}")
  target_include_directories(${name} PRIVATE "${PROJECT_SOURCE_DIR}/plugins")
  target_link_libraries(${name} PRIVATE vector_targets)
  lens_compile_kernels_alone(${bundled_UNPARSED_ARGUMENTS})
  add_dependencies(plugins ${name})
  install(TARGETS ${name} DESTINATION "${folder}")
endfunction()

# Gives a plugin the header "rules_yaml.hpp", whose `rules_yaml` is the text of configs/commands/NAME.yaml.
function(lens_embed_rules name)
  set(path "${PROJECT_SOURCE_DIR}/configs/commands/${name}.yaml")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${path}")
  file(READ "${path}" text)
  file(CONFIGURE OUTPUT rules_yaml.hpp @ONLY
    CONTENT "#pragma once\ninline constexpr const char* rules_yaml = R\"yaml(@text@)yaml\";\n")
  target_include_directories(${name} PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
endfunction()

# Adding a folder is all that it takes to add a plugin.
file(GLOB lists CONFIGURE_DEPENDS "*/*/CMakeLists.txt")
foreach(list IN LISTS lists)
  get_filename_component(folder "${list}" DIRECTORY)
  add_subdirectory("${folder}")
endforeach()
