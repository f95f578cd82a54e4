find_package(Boost 1.74 CONFIG REQUIRED)
find_package(CURL REQUIRED)
find_package(OpenSSL 3 REQUIRED)
pkg_check_modules(pugixml REQUIRED IMPORTED_TARGET GLOBAL pugixml)

file(GLOB sources CONFIGURE_DEPENDS *.cpp */*.cpp)
list(FILTER sources EXCLUDE REGEX "/remote\\.cpp$")
lens_plugin_library(remote_stores SOURCES ${sources} LIBRARIES CURL::libcurl OpenSSL::SSL Boost::headers
  encoding PkgConfig::pugixml PkgConfig::re2 fmt::fmt nlohmann_json::nlohmann_json)
target_compile_definitions(remote_stores PRIVATE LENS_VERSION="${PROJECT_VERSION}")
# libcurl brings some thirty libraries along, which a local run should not have to load.
lens_bundled_plugin(remote ON_DEMAND SOURCES remote.cpp LIBRARIES remote_stores)
