lens_unit_test(ranges SOURCES ranges_test.cpp LIBRARIES lens_ranges)
