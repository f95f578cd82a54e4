lens_unit_test(cli SOURCES cli_test.cpp)
add_dependencies(test_cli lens plugins)
list(JOIN CMAKE_CROSSCOMPILING_EMULATOR "' '" emulator)
target_compile_definitions(test_cli PRIVATE LENS_BINARY="$<TARGET_FILE:lens>"
  LENS_EMULATOR="$<$<BOOL:${emulator}>:'${emulator}' >"
  LENS_DEMO="${PROJECT_SOURCE_DIR}/examples/demo" LENS_TEST_PLUGINS="${CMAKE_CURRENT_BINARY_DIR}/plugins")

# Each lies in a folder of its own. Further arguments are compiler options.
function(add_test_plugin name source)
  lens_add_plugin(${name} SOURCES plugins/${source} OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/plugins/${name}")
  target_compile_options(${name} PRIVATE -O0 -Wno-unused-parameter ${ARGN})
  add_dependencies(test_cli ${name})
endfunction()

add_test_plugin(sdk-counter counter.cpp)
add_test_plugin(plain-c plain.c)
add_test_plugin(wrong-abi plain.c -DABI_VERSION=99)
add_test_plugin(no-entry plain.c -Dlens_plugin_entry=another_name)
add_test_plugin(taken-id plain.c -DPLUGIN_ID="stats")
add_test_plugin(fast-math plain.c -ffast-math)
target_link_options(fast-math PRIVATE -ffast-math)
