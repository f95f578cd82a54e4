cmake_minimum_required(VERSION 3.18)
project(dead-neurons VERSION 1.0 LANGUAGES CXX)

find_package(lens REQUIRED)
lens_add_plugin(dead-neurons SOURCES dead_neurons.cpp)

enable_testing()
add_executable(test-dead-neurons test.cpp dead_neurons.cpp)
target_link_libraries(test-dead-neurons PRIVATE lens::sdk)
add_test(NAME dead-neurons COMMAND test-dead-neurons)
