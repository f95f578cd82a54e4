lens_bundled_plugin(resume FOR_COMMANDS LIBRARIES json_walk saves trainers fmt::fmt)
