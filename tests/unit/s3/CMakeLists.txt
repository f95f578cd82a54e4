lens_unit_test(s3 SOURCES credentials_test.cpp s3_test.cpp LIBRARIES remote_stores)
