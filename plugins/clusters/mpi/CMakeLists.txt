lens_bundled_plugin(mpi CLUSTER LIBRARIES ${CMAKE_DL_LIBS})
