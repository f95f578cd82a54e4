lens_bundled_plugin(pth LIBRARIES pth_contents)
