lens_bundled_plugin(numpy FORMAT LIBRARIES ndarray)
