# Torch's objects in a pickle, which the pickles of other formats can hold too.
lens_plugin_library(pth_contents LIBRARIES torch small_floats)
