lens_unit_test(buckets SOURCES checkpoint.cpp containers.cpp families.cpp roles.cpp twins.cpp LIBRARIES lens_buckets)
