lens_unit_test(harness SOURCES harness_test.cpp LIBRARIES lens_core)
