lens_bundled_plugin(not-a-checkpoint LIBRARIES encoding file_names pickle fmt::fmt)
