lens_bundled_plugin(layout LIBRARIES alignment file_names json_walk fmt::fmt)
