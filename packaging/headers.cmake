# Runs while installing. The public headers are those that braid/braid.h reaches.

cmake_policy(VERSION 3.25)

function(braid_install_headers root destination)
  cmake_path(ABSOLUTE_PATH destination BASE_DIRECTORY "${CMAKE_INSTALL_PREFIX}/")
  set(waiting braid/braid.h)
  set(done "")
  while(waiting)
    list(POP_FRONT waiting header)
    list(APPEND done ${header})
    cmake_path(GET header PARENT_PATH folder)
    file(INSTALL ${root}/${header} DESTINATION ${destination}/${folder})

    file(STRINGS ${root}/${header} included REGEX "^#include \"" ENCODING UTF-8)
    list(TRANSFORM included REPLACE "^#include \"([^\"]+)\".*" "\\1")
    list(REMOVE_ITEM included ${done} ${waiting})
    list(APPEND waiting ${included})
  endwhile()
  return(PROPAGATE CMAKE_INSTALL_MANIFEST_FILES)
endfunction()
