# All from system packages, which scripts/build installs. Where a parent project has the target already, that is used.

function(braid_find_package package target)
  if(NOT TARGET ${target})
    find_package(${package} REQUIRED)
  endif()
endfunction()

# Makes PkgConfig::NAME. The prefix keeps pkg-config's many cache entries apart from a parent's.
function(braid_find_module name module)
  if(NOT TARGET PkgConfig::${name})
    pkg_check_modules(BRAID_${name} REQUIRED IMPORTED_TARGET ${module})
    add_library(PkgConfig::${name} ALIAS PkgConfig::BRAID_${name})
  endif()
endfunction()

find_package(Threads REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(PkgConfig REQUIRED)
braid_find_package(fmt fmt::fmt)
braid_find_package(yaml-cpp yaml-cpp)
braid_find_package(nlohmann_json nlohmann_json::nlohmann_json)
braid_find_package(CLI11 CLI11::CLI11)
braid_find_package(ZLIB ZLIB::ZLIB)
braid_find_module(crypto "libcrypto>=3")
braid_find_module(curl libcurl)
braid_find_module(highway libhwy)
braid_find_module(pcre2 libpcre2-8)
braid_find_module(sodium libsodium)
braid_find_module(ucx ucx)
braid_find_module(utf8proc libutf8proc)
braid_find_module(xxhash libxxhash)
braid_find_module(zstd libzstd)

# oneDNN's own package file demands OpenCL's headers, which its CPU products do not need.
find_path(BRAID_DNNL_INCLUDE oneapi/dnnl/dnnl.h REQUIRED)
find_library(BRAID_DNNL_LIBRARY dnnl REQUIRED)
add_library(braid_dnnl UNKNOWN IMPORTED)
set_target_properties(braid_dnnl PROPERTIES
  IMPORTED_LOCATION ${BRAID_DNNL_LIBRARY} INTERFACE_INCLUDE_DIRECTORIES ${BRAID_DNNL_INCLUDE})
