lens_bundled_plugin(model-folder LIBRARIES file_names fmt::fmt json_walk ranks zip)
