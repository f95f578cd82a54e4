# A toolchain file for portable.txt. LENS_ROOT is the folder that scripts/portable-environment prints.
set(CMAKE_TRY_COMPILE_PLATFORM_VARIABLES LENS_ROOT)
set(CMAKE_C_COMPILER "${LENS_ROOT}/bin/gcc")
set(CMAKE_CXX_COMPILER "${LENS_ROOT}/bin/g++")
# The libraries need a later libstdc++ than the compiler's own.
set(CMAKE_MODULE_LINKER_FLAGS_INIT "-L${LENS_ROOT}/lib")
# No glibc before 2.28 is tested. A symbol that they lack makes their loader refuse, as pip does on seeing the tag.
set(CMAKE_EXE_LINKER_FLAGS_INIT "-L${LENS_ROOT}/lib -Wl,--undefined=fcntl64")
# Before glibc 2.34, threads and dlopen() were libraries of their own.
set(CMAKE_CXX_STANDARD_LIBRARIES_INIT "-pthread -ldl")

set(CMAKE_FIND_ROOT_PATH "${LENS_ROOT}")
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_PACKAGE ONLY)
set(ENV{PKG_CONFIG_PATH} "")
set(ENV{PKG_CONFIG_LIBDIR} "${LENS_ROOT}/lib/pkgconfig:${LENS_ROOT}/share/pkgconfig")
