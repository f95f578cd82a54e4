install(DIRECTORY "${PROJECT_SOURCE_DIR}/configs" "${PROJECT_SOURCE_DIR}/examples/demo" DESTINATION share/lens
  FILES_MATCHING PATTERN "*.yaml" PATTERN "*.pth" PATTERN __pycache__ EXCLUDE)
install(FILES "${PROJECT_SOURCE_DIR}/LICENSE" DESTINATION share/doc/ckpt-lens RENAME copyright)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_NAME ckpt-lens)
set(CPACK_PACKAGE_CONTACT "The lens authors")
set(CPACK_PACKAGE_DESCRIPTION "\
lens reads every weight of a model checkpoint once, on disk or by byte range,
and says what is wrong, where, and what to do. It also lists, compares and
follows checkpoints, and judges quantizations. Nothing in them is executed.")
set(CPACK_PACKAGE_DIRECTORY "${PROJECT_BINARY_DIR}/packages")
set(CPACK_STRIP_FILES ON)
# Whatever the umask of whoever packs.
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
  OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS ca-certificates)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS openmpi-bin)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
include(CPack)
