lens_unit_test(json SOURCES json_test.cpp LIBRARIES json_walk)
