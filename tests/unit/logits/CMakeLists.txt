lens_unit_test(logits SOURCES logits_test.cpp LIBRARIES lens_logits)
