lens_bundled_plugin(numpy FORMAT SOURCES header.cpp literal.cpp members.cpp npy.cpp npz.cpp numpy.cpp LIBRARIES ndarray)
