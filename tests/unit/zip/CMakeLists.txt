lens_unit_test(zip SOURCES zip_test.cpp LIBRARIES zip)
