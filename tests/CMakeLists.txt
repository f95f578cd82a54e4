find_package(doctest REQUIRED)

add_library(lens_test_main STATIC unit/main.cpp)
target_link_libraries(lens_test_main PUBLIC doctest::doctest)
target_include_directories(lens_test_main PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}")
target_compile_definitions(lens_test_main PUBLIC DOCTEST_CONFIG_SUPER_FAST_ASSERTS
  LENS_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")

# lens_unit_test(NAME SOURCES file... LIBRARIES target...) builds and registers test_NAME.
function(lens_unit_test name)
  cmake_parse_arguments(PARSE_ARGV 1 test "" "" "SOURCES;LIBRARIES")
  add_executable(test_${name} ${test_SOURCES})
  target_link_libraries(test_${name} PRIVATE lens_test_main ${test_LIBRARIES})
  # What is under test is in optimised libraries; the tests themselves only need to compile quickly.
  target_compile_options(test_${name} PRIVATE -O0)
  add_test(NAME ${name} COMMAND test_${name})
endfunction()

file(GLOB lists CONFIGURE_DEPENDS "unit/*/CMakeLists.txt")
foreach(list IN LISTS lists)
  get_filename_component(folder "${list}" DIRECTORY)
  add_subdirectory("${folder}")
endforeach()
add_subdirectory(fuzz)
