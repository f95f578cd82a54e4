cmake_minimum_required(VERSION 3.18)
project(weak-heads VERSION 1.0 LANGUAGES CXX)

find_package(lens REQUIRED)
lens_add_plugin(weak-heads SOURCES weak_heads.cpp)

enable_testing()
add_executable(test-weak-heads test.cpp weak_heads.cpp)
target_link_libraries(test-weak-heads PRIVATE lens::sdk)
add_test(NAME weak-heads COMMAND test-weak-heads)
