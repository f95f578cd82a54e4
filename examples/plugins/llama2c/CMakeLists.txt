cmake_minimum_required(VERSION 3.18)
project(llama2c VERSION 1.0 LANGUAGES CXX)

find_package(lens REQUIRED)
lens_add_plugin(llama2c SOURCES llama2c.cpp)
