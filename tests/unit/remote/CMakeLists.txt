lens_unit_test(remote SOURCES settings_test.cpp url_test.cpp LIBRARIES remote_stores)
