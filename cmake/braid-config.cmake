# find_package(braid) gives the library braid::braid and the launcher braid::braidrun. They need no other package.
include(${CMAKE_CURRENT_LIST_DIR}/braid-targets.cmake)
