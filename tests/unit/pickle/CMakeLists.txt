lens_unit_test(pickle SOURCES pickle_test.cpp LIBRARIES pickle)
