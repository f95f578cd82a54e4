lens_unit_test(safetensors SOURCES header.cpp names.cpp LIBRARIES file_names safetensors_header)
