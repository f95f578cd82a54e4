lens_unit_test(engine SOURCES engine_test.cpp LIBRARIES lens_core)
add_dependencies(test_engine plugins)
target_compile_definitions(test_engine PRIVATE LENS_DEMO="${PROJECT_SOURCE_DIR}/examples/demo"
  LENS_PLUGINS="${PROJECT_BINARY_DIR}/${LENS_PLUGIN_SUBDIR}")
