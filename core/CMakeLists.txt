# The bundled configs are compiled in. This happens while configuring, so that linters need no build.
file(GLOB config_files CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/configs/*.yaml")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${config_files})
foreach(path IN LISTS config_files)
  get_filename_component(name "${path}" NAME_WE)
  file(READ "${path}" text)
  string(APPEND bundled_configs "      {\"lens:${name}\", R\"yaml(${text})yaml\"},\n")
endforeach()
configure_file(config/bundled.cpp.in bundled.cpp @ONLY)
include(report/html/embed.cmake)

file(GLOB sources CONFIGURE_DEPENDS "*/*.cpp")
add_library(lens_core STATIC ${sources} "${CMAKE_CURRENT_BINARY_DIR}/bundled.cpp"
  "${CMAKE_CURRENT_BINARY_DIR}/html_page.cpp")
set_target_properties(lens_core PROPERTIES UNITY_BUILD_MODE GROUP)
foreach(source IN LISTS sources)
  cmake_path(GET source PARENT_PATH folder)
  cmake_path(GET folder FILENAME group)
  set_source_files_properties("${source}" PROPERTIES UNITY_GROUP "${group}")
endforeach()
target_include_directories(lens_core PUBLIC .)
target_link_libraries(lens_core
  PUBLIC lens::sdk fmt::fmt Threads::Threads
  PRIVATE Boost::program_options nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS}
          PkgConfig::isal PkgConfig::muparser PkgConfig::re2 PkgConfig::yaml PkgConfig::zstd)
target_compile_definitions(lens_core PRIVATE
  BOOST_DLL_USE_STD_FS LENS_VERSION="${PROJECT_VERSION}" LENS_PLUGIN_SUBDIR="${LENS_PLUGIN_SUBDIR}")
# At -O2, g++ vectorises only loops whose length it knows.
set_source_files_properties(scan/block.cpp scan/copies.cpp PROPERTIES COMPILE_OPTIONS "$<$<CONFIG:Release>:-O3>")

add_executable(lens main.cpp)
target_link_libraries(lens PRIVATE lens_core)
set_target_properties(lens PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
lens_install_binary(lens bin)
