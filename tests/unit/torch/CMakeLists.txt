lens_unit_test(torch SOURCES torch_test.cpp LIBRARIES torch)
