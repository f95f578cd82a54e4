# CPack reads this once for each kind of package. The tarball carries its libraries; the .deb depends on them.
include("${CPACK_LENS_FACTS}")

# CPack's own use of dpkg-shlibdeps would make the libraries of optional plugins hard dependencies.
function(lens_set_debian_dependencies)
  file(WRITE "${lens_scratch_folder}/debian/control" "")
  execute_process(COMMAND dpkg-shlibdeps -O -dDepends ${lens_binaries} -dSuggests ${lens_optional_binaries}
    WORKING_DIRECTORY "${lens_scratch_folder}" OUTPUT_VARIABLE fields ERROR_VARIABLE errors RESULT_VARIABLE result)
  if(NOT result EQUAL 0 OR NOT fields MATCHES "shlibs:Depends=([^\n]+)")
    message(FATAL_ERROR "dpkg-shlibdeps, of the package dpkg-dev, could not list the dependencies: ${result}\n${errors}")
  endif()
  set(CPACK_DEBIAN_PACKAGE_DEPENDS "${CMAKE_MATCH_1}" PARENT_SCOPE)
  if(fields MATCHES "shlibs:Suggests=([^\n]+)")
    set(CPACK_DEBIAN_PACKAGE_SUGGESTS "${CMAKE_MATCH_1}" PARENT_SCOPE)
  endif()
endfunction()

if(CPACK_GENERATOR STREQUAL "DEB")
  lens_set_debian_dependencies()
else()
  list(GET CPACK_INSTALL_CMAKE_PROJECTS 0 build_folder)
  list(APPEND CPACK_INSTALL_CMAKE_PROJECTS "${build_folder}" lens libraries /)
endif()
