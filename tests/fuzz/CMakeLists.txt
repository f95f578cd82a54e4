# One program for all targets. With libFuzzer it searches; without, it replays the corpus as a test.
set(hdf5 "${PROJECT_SOURCE_DIR}/plugins/formats/hdf5")
add_executable(lens_fuzz checkpoint.cpp documents.cpp files.cpp hdf5.cpp host.cpp mutations.cpp remote.cpp
  scripted_server.cpp secrets.cpp stores.cpp targets.cpp "${hdf5}/channel.cpp" "${hdf5}/filters.cpp")
target_include_directories(lens_fuzz PRIVATE ..)
target_link_libraries(lens_fuzz PRIVATE lens_core hash_list remote_stores ZLIB::ZLIB PkgConfig::isal PkgConfig::zstd)
target_compile_definitions(lens_fuzz PRIVATE LENS_PLUGINS="${PROJECT_BINARY_DIR}/${LENS_PLUGIN_SUBDIR}")
target_link_options(lens_fuzz PRIVATE
  LINKER:--wrap=curl_easy_perform,--wrap=curl_easy_setopt,--wrap=curl_easy_getinfo)
add_custom_target(fuzzers)
add_dependencies(fuzzers lens_fuzz plugins)

if(LENS_LIBFUZZER)
  target_sources(lens_fuzz PRIVATE libfuzzer.cpp)
  target_link_options(lens_fuzz PRIVATE -fsanitize=fuzzer)
  # Plugins report their coverage to the program.
  target_link_options(lens_fuzz PRIVATE "LINKER:--export-dynamic-symbol=__sanitizer_*")
else()
  target_sources(lens_fuzz PRIVATE replay.cpp)
  target_compile_options(lens_fuzz PRIVATE -O0)
  add_test(NAME fuzz COMMAND lens_fuzz "${CMAKE_CURRENT_SOURCE_DIR}/corpus")
endif()
