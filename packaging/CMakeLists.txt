install(DIRECTORY "${PROJECT_SOURCE_DIR}/configs" "${PROJECT_SOURCE_DIR}/examples/demo" DESTINATION share/lens
  FILES_MATCHING PATTERN "*.yaml" PATTERN "*.pth" PATTERN __pycache__ EXCLUDE)
install(FILES "${PROJECT_SOURCE_DIR}/LICENSE" DESTINATION share/doc/ckpt-lens RENAME copyright)

# What the scripts that run while installing and packing need to know of the build.
get_property(binaries GLOBAL PROPERTY LENS_BINARIES)
get_property(optional_binaries GLOBAL PROPERTY LENS_OPTIONAL_BINARIES)
set(facts "${CMAKE_CURRENT_BINARY_DIR}/binaries.cmake")
file(GENERATE OUTPUT "${facts}" CONTENT "\
set(lens_binaries [[${binaries}]])
set(lens_optional_binaries [[${optional_binaries}]])
set(lens_library_subdir [[${LENS_LIBRARY_SUBDIR}]])
set(lens_scratch_folder [[${CMAKE_CURRENT_BINARY_DIR}]])
")

# Only the wheel, the tarball and `cmake --install --component libraries` carry the shared libraries.
if(NOT SKBUILD)
  set(only_on_request EXCLUDE_FROM_ALL)
endif()
install(SCRIPT "${facts}" SCRIPT bundle_libraries.cmake COMPONENT libraries ${only_on_request})

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_NAME ckpt-lens)
set(CPACK_PACKAGE_CONTACT "The lens authors")
set(CPACK_PACKAGE_DESCRIPTION "\
lens reads every weight of a model checkpoint once, on disk or by byte range,
and says what is wrong, where, and what to do. It also lists, compares and
follows checkpoints, and judges quantizations. Nothing in them is executed.")
set(CPACK_PACKAGE_FILE_NAME "ckpt-lens-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR}")
set(CPACK_PACKAGE_DIRECTORY "${PROJECT_BINARY_DIR}/packages")
set(CPACK_STRIP_FILES ON)
set(CPACK_MONOLITHIC_INSTALL ON)
# Whatever the umask of whoever packs.
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
  OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS ca-certificates)
set(CPACK_LENS_FACTS "${facts}")
set(CPACK_PROJECT_CONFIG_FILE "${CMAKE_CURRENT_SOURCE_DIR}/per_generator.cmake")
include(CPack)
