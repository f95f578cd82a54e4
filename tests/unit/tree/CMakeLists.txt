lens_unit_test(tree SOURCES tree_test.cpp LIBRARIES lens_tree)
