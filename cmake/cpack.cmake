# `cpack` in the build folder makes a .deb and a .tar.gz in packages/.

set(CPACK_GENERATOR TGZ)
find_program(BRAID_SHLIBDEPS dpkg-shlibdeps)
if(BRAID_SHLIBDEPS)
  list(APPEND CPACK_GENERATOR DEB)
endif()
set(CPACK_SOURCE_GENERATOR "")
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_STRIP_FILES ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS  # whatever the umask
  OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR}/packages)
set(CPACK_PACKAGE_FILE_NAME braid-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_CONTACT "The Braid maintainers" CACHE STRING "The packages' maintainer, as in Name <address>")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY ${PROJECT_DESCRIPTION})
set(CPACK_PACKAGE_DESCRIPTION [[
Braid trains with data, tensor and pipeline parallelism and ZeRO, on CPUs or
NVIDIA GPUs. This package has the programs braid and braidrun, the C++ library
with its headers, ready configurations and the manual.]])

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(control ${CMAKE_CURRENT_BINARY_DIR}/control)
get_target_property(abi braid_shared SOVERSION)
file(WRITE ${control}/shlibs "libbraid ${abi} braid (>= ${PROJECT_VERSION})\n")
file(WRITE ${control}/triggers "activate-noawait ldconfig\n")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${control}/shlibs ${control}/triggers)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_LIST_DIR}/depends.cmake)
if(BRAID_HAS_CUDA)  # by NVIDIA's names
  set(cuda ${CUDAToolkit_VERSION_MAJOR}-${CUDAToolkit_VERSION_MINOR})
  set(nccl ${BRAID_NCCL_FLOOR})
  if(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
    set(nccl ${BRAID_NCCL_FLOOR_AARCH64_CLUSTERS})
  endif()
  string(JOIN ", " CPACK_DEBIAN_PACKAGE_SUGGESTS cuda-cudart-${cuda} cuda-nvrtc-${cuda} libcublas-${cuda}
    libcudnn9-cuda-${CUDAToolkit_VERSION_MAJOR} "libnccl2 (>= ${nccl})")
endif()

include(CPack)
