lens_unit_test(dcp SOURCES dcp_test.cpp LIBRARIES dcp_reader)
