lens_unit_test(slices SOURCES slices_test.cpp LIBRARIES lens_slices)
