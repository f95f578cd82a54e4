lens_unit_test(drift SOURCES losses_test.cpp LIBRARIES lens_drift)
