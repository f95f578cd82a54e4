set(LENS_LIBRARY_SUBDIR lib/lens/libraries)

# lens_install_binary(TARGET FOLDER [SYSTEM_LIBRARIES BOOL])
#
# Installs the host or a plugin, and has the packages provide its shared libraries, unless SYSTEM_LIBRARIES is true.
function(lens_install_binary target folder)
  cmake_parse_arguments(PARSE_ARGV 2 binary "" "SYSTEM_LIBRARIES" "")
  install(TARGETS ${target} DESTINATION "${folder}")

  # The build tree gets the same search path. CMake would otherwise reserve room for it with empty entries, which
  # stand for the working folder.
  file(RELATIVE_PATH libraries "/${folder}" "/${LENS_LIBRARY_SUBDIR}")
  set_target_properties(${target} PROPERTIES
    INSTALL_RPATH "$ORIGIN/${libraries}" INSTALL_RPATH_USE_LINK_PATH ON BUILD_WITH_INSTALL_RPATH ON)

  if(binary_SYSTEM_LIBRARIES)
    # RUNPATH yields to LD_LIBRARY_PATH, by which a cluster selects its own build of a library.
    target_link_options(${target} PRIVATE LINKER:--enable-new-dtags)
    set_property(GLOBAL APPEND PROPERTY LENS_OPTIONAL_BINARIES "$<TARGET_FILE:${target}>")
  else()
    # RPATH also serves the libraries' own dependencies, and outranks LD_LIBRARY_PATH.
    target_link_options(${target} PRIVATE LINKER:--disable-new-dtags)
    set_property(GLOBAL APPEND PROPERTY LENS_BINARIES "$<TARGET_FILE:${target}>")
  endif()
endfunction()
