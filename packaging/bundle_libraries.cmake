# Runs while installing: copies the shared libraries that the host and the plugins load, with their licence notices.
cmake_policy(VERSION 3.22)

# glibc and the compiler's runtime must match the machine's loader and name services, and other people's plugins.
set(lens_platform_libraries
  "^(ld-linux.*|ld64|lib(c|m|mvec|dl|rt|pthread|resolv|util|anl|stdc\\+\\+|gcc_s))\\.so")

# Sets `result` to the names and paths of the libraries, as the loader finds them for each binary.
function(lens_find_libraries result)
  # LD_LIBRARY_PATH is the last resort: it often leads to a conda environment, with other builds than those linked.
  foreach(search_path "" "$ENV{LD_LIBRARY_PATH}")
    execute_process(COMMAND env LC_ALL=C LD_PRELOAD= "LD_LIBRARY_PATH=${search_path}" ldd ${lens_binaries}
      OUTPUT_VARIABLE listing COMMAND_ERROR_IS_FATAL ANY)
    if(NOT listing MATCHES " => not found")
      break()
    endif()
  endforeach()
  if(listing MATCHES "([^\t]+) => not found")
    message(FATAL_ERROR "lens needs ${CMAKE_MATCH_1}, which cannot be found. Install it, or build again.")
  endif()
  string(REGEX MATCHALL "[^\t\n/]+ => [^\n]+ \\(0x" libraries "${listing}")
  list(TRANSFORM libraries REPLACE " \\(0x$" "")
  list(FILTER libraries EXCLUDE REGEX "${lens_platform_libraries}")
  list(REMOVE_DUPLICATES libraries)
  list(SORT libraries)
  set(${result} "${libraries}" PARENT_SCOPE)
endfunction()

# Copies the file behind any links, since a wheel cannot hold one, and leaves its path in `real_path`.
macro(lens_install_copy path folder name)
  file(REAL_PATH "${path}" real_path)
  file(INSTALL "${real_path}" DESTINATION "${CMAKE_INSTALL_PREFIX}/${folder}" RENAME "${name}" TYPE FILE)
endmacro()

set(notices share/doc/ckpt-lens/libraries)
set(files "")
lens_find_libraries(libraries)
foreach(library IN LISTS libraries)
  string(REGEX MATCH "^(.+) => (.+)$" _ "${library}")
  set(name "${CMAKE_MATCH_1}")
  lens_install_copy("${CMAKE_MATCH_2}" "${lens_library_subdir}" "${name}")
  # A search path of its own would hide the copies from it.
  file(RPATH_REMOVE FILE "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/${lens_library_subdir}/${name}")
  list(APPEND files "${real_path}")
endforeach()

# dpkg knows a file of /usr/lib by that path or by its twin in /lib, so each is asked for by both.
list(TRANSFORM files REPLACE "^/usr/lib" "/lib" OUTPUT_VARIABLE twins)
execute_process(COMMAND dpkg-query --search ${files} ${twins} OUTPUT_VARIABLE owners ERROR_QUIET)
string(REPLACE ": /usr/lib" ": /lib" owners "\n${owners}")

set(index "The libraries in ${lens_library_subdir} are other people's work, linked dynamically, and may be replaced.\n")
string(APPEND index "Each line gives a library, its notice in this folder, and the source package that it was built from,\n"
  "which `apt-get source NAME=VERSION` fetches. The licences that the notices refer to are in common-licenses/.\n\n")
set(unknown "")
foreach(library twin IN ZIP_LISTS libraries twins)
  string(REGEX MATCH "^[^ ]+" name "${library}")
  string(REGEX REPLACE "[][+.*?^$()|]" "\\\\\\0" twin_pattern "${twin}")
  string(REGEX MATCH "\n(([^\n: ]+)[^\n ]*): ${twin_pattern}\n" owner "${owners}")
  set(package_and_architecture "${CMAKE_MATCH_1}")
  set(package "${CMAKE_MATCH_2}")
  set(notice "/usr/share/doc/${package}/copyright")
  if(NOT owner OR NOT EXISTS "${notice}")
    list(APPEND unknown "${name}")
    string(APPEND index "${name}  no notice was found\n")
    continue()
  endif()
  execute_process(
    COMMAND dpkg-query --show "--showformat=\${source:Package}=\${source:Version}" "${package_and_architecture}"
    OUTPUT_VARIABLE source COMMAND_ERROR_IS_FATAL ANY)
  string(APPEND index "${name}  ${package}.txt  ${source}\n")
  lens_install_copy("${notice}" "${notices}" "${package}.txt")

  file(READ "${notice}" text)
  string(REGEX MATCHALL "/usr/share/common-licenses/[A-Za-z0-9.-]*[A-Za-z0-9]" licences "${text}")
  list(REMOVE_DUPLICATES licences)
  foreach(licence IN LISTS licences)
    cmake_path(GET licence FILENAME licence_name)
    if(EXISTS "${licence}")
      lens_install_copy("${licence}" "${notices}/common-licenses" "${licence_name}")
    endif()
  endforeach()
endforeach()

set(index_file "${lens_scratch_folder}/README.txt")
file(WRITE "${index_file}" "${index}")
lens_install_copy("${index_file}" "${notices}" README.txt)
if(unknown)
  list(JOIN unknown ", " unknown)
  message(WARNING "No licence notice was found for ${unknown}. Add them to ${notices} before passing this package on.")
endif()
