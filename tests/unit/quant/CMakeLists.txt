lens_unit_test(quant SOURCES quant_test.cpp LIBRARIES lens_quant)
