lens_unit_test(runs SOURCES runs_test.cpp LIBRARIES lens_corruption fmt::fmt)
