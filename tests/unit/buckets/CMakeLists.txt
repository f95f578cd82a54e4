lens_unit_test(buckets SOURCES checkpoint.cpp containers.cpp families.cpp roles.cpp LIBRARIES lens_buckets)
