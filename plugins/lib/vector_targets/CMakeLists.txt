# Highway 1.0.3 spins for 4 ms as its library is loaded, to calibrate a timer for benchmarks. Plugins need only two of
# its functions, so with that version they get them from here.
add_library(vector_targets INTERFACE)
if(hwy_VERSION VERSION_LESS 1.0.4 AND CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  add_library(vector_targets_code OBJECT targets.cpp)
  target_include_directories(vector_targets_code PRIVATE ${hwy_INCLUDE_DIRS})
  target_sources(vector_targets INTERFACE $<TARGET_OBJECTS:vector_targets_code>)
  add_dependencies(vector_targets vector_targets_code)
endif()
