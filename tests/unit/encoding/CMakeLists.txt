lens_unit_test(encoding SOURCES encoding_test.cpp LIBRARIES encoding)
