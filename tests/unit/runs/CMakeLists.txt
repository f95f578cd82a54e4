lens_unit_test(runs SOURCES runs_test.cpp LIBRARIES lens_bit_patterns fmt::fmt)
