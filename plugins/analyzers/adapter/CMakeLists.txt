lens_bundled_plugin(adapter LIBRARIES adapters)
