include(report/html/embed.cmake)

file(GLOB sources CONFIGURE_DEPENDS "*/*.cpp")
add_library(lens_layers OBJECT ${sources} "${CMAKE_CURRENT_BINARY_DIR}/html_page.cpp")
set_target_properties(lens_layers PROPERTIES UNITY_BUILD_MODE GROUP)
foreach(source IN LISTS sources)
  cmake_path(GET source PARENT_PATH folder)
  cmake_path(GET folder FILENAME group)
  set_source_files_properties("${source}" PROPERTIES UNITY_GROUP "${group}")
endforeach()
target_include_directories(lens_layers PUBLIC .)
target_link_libraries(lens_layers
  PUBLIC lens::sdk fmt::fmt Threads::Threads
  PRIVATE Boost::program_options nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS}
          PkgConfig::isal PkgConfig::muparser PkgConfig::re2 PkgConfig::yaml PkgConfig::zstd ZLIB::ZLIB)
target_compile_definitions(lens_layers PRIVATE
  BOOST_DLL_USE_STD_FS LENS_VERSION="${PROJECT_VERSION}" LENS_PLUGIN_SUBDIR="${LENS_PLUGIN_SUBDIR}")
# At -O2, g++ vectorises only loops whose length it knows.
set_source_files_properties(scan/block.cpp scan/copies.cpp PROPERTIES COMPILE_OPTIONS "$<$<CONFIG:Release>:-O3>")

# The bundled configs are compiled in, already parsed.
file(GLOB config_files CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/configs/*.yaml")
set(bundled "${CMAKE_CURRENT_BINARY_DIR}/bundled_configs.cpp")
add_executable(lens_compile_configs compile_configs.cpp)
target_link_libraries(lens_compile_configs PRIVATE lens_layers)
add_custom_command(OUTPUT "${bundled}" COMMAND lens_compile_configs "${bundled}" ${config_files}
  DEPENDS lens_compile_configs ${config_files} VERBATIM)
set_source_files_properties("${bundled}" PROPERTIES COMPILE_OPTIONS -Wno-overlength-strings)
add_library(lens_core STATIC "${bundled}")
target_link_libraries(lens_core PUBLIC lens_layers)
set_target_properties(lens_core lens_compile_configs PROPERTIES UNITY_BUILD OFF)

add_executable(lens main.cpp)
# The sanitizers need their own `operator new`.
if(NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  target_sources(lens PRIVATE allocation.cpp)
endif()
target_link_libraries(lens PRIVATE lens_core)
set_target_properties(lens PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
install(TARGETS lens DESTINATION bin)
