# All from system packages, which scripts/build installs.

find_package(Threads REQUIRED)
find_package(OpenMP REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(fmt REQUIRED)
find_package(yaml-cpp REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(CLI11 REQUIRED)
find_package(ZLIB REQUIRED)
pkg_check_modules(highway REQUIRED IMPORTED_TARGET libhwy)
pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(sodium REQUIRED IMPORTED_TARGET libsodium)
pkg_check_modules(ucx REQUIRED IMPORTED_TARGET ucx)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

# oneDNN's own package file demands OpenCL's headers, which its CPU products do not need.
find_path(BRAID_DNNL_INCLUDE oneapi/dnnl/dnnl.h REQUIRED)
find_library(BRAID_DNNL_LIBRARY dnnl REQUIRED)
add_library(braid_dnnl UNKNOWN IMPORTED)
set_target_properties(braid_dnnl PROPERTIES
  IMPORTED_LOCATION ${BRAID_DNNL_LIBRARY} INTERFACE_INCLUDE_DIRECTORIES ${BRAID_DNNL_INCLUDE})
