lens_bundled_plugin(python FOR_COMMANDS LIBRARIES json_walk fmt::fmt ${CMAKE_DL_LIBS})

# lens brings its own module along, so that detectors run in any Python that has NumPy.
set(folder lib/lens/python)
file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}/sdk/python"
  "${PROJECT_SOURCE_DIR}/sdk/python/*.py")
foreach(module IN LISTS modules)
  configure_file("${PROJECT_SOURCE_DIR}/sdk/python/${module}" "${PROJECT_BINARY_DIR}/${folder}/${module}" COPYONLY)
  cmake_path(GET module PARENT_PATH package)
  install(FILES "${PROJECT_SOURCE_DIR}/sdk/python/${module}" DESTINATION "${folder}/${package}")
endforeach()
configure_file(run_detectors.py "${PROJECT_BINARY_DIR}/${folder}/__main__.py" COPYONLY)
install(FILES run_detectors.py DESTINATION "${folder}" RENAME __main__.py)
install(DIRECTORY "${PROJECT_SOURCE_DIR}/examples/detectors" DESTINATION share/lens PATTERN __pycache__ EXCLUDE)
