cmake_minimum_required(VERSION 3.18)
project(lost-precision VERSION 1.0 LANGUAGES C)

find_package(lens REQUIRED)
lens_add_plugin(lost-precision SOURCES lost_precision.c)
