cmake_policy(VERSION 3.22)

# CMake stops at the first library that it cannot find. This names all that are missing, and only advises, since they
# may be installed by other means. It needs no compiler, so that it can name that too.
function(lens_name_missing_packages)
  file(STRINGS "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../scripts/packages.txt" lines REGEX "^build ")
  string(REGEX MATCHALL "[^ ;]+" packages "${lines}")
  list(REMOVE_ITEM packages build ccache cmake ninja-build)

  execute_process(COMMAND dpkg-query --show "--showformat=\${Package}=\${db:Status-Status};" ${packages}
    OUTPUT_VARIABLE states RESULT_VARIABLE result ERROR_QUIET)
  list(FILTER states INCLUDE REGEX "=installed$")
  list(TRANSFORM states REPLACE "=installed$" "")
  list(REMOVE_ITEM packages ${states})
  list(JOIN packages " " missing)

  if(NOT result MATCHES "^[01]$")
    message(NOTICE "\nBuilding lens needs this system's equivalents of these Debian packages:\n\n  ${missing}\n")
  elseif(missing)
    message(NOTICE "\nBuilding lens needs packages that are not installed. Install them with:\n\n"
      "  sudo apt-get install ${missing}\n")
  endif()
endfunction()

if(NOT EXISTS "${CMAKE_BINARY_DIR}/cmake_install.cmake")
  lens_name_missing_packages()
endif()
