find_path(protozero_include protozero/varint.hpp REQUIRED)
lens_bundled_plugin(onnx FORMAT LIBRARIES file_names Boost::headers fmt::fmt json_walk)
target_include_directories(onnx SYSTEM PRIVATE "${protozero_include}")
