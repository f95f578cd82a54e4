lens_unit_test(diff SOURCES diff_test.cpp replay_test.cpp LIBRARIES lens_diff)
