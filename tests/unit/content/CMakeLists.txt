lens_unit_test(content SOURCES test_content.cpp LIBRARIES lens_content)
