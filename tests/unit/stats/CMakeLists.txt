lens_unit_test(stats SOURCES test_counter.cpp test_scanner.cpp test_tally.cpp test_targets.cpp LIBRARIES lens_stats)
