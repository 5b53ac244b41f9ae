# Runs in CPack once the files are in place, and finds the .deb's dependencies. CPack's own search would also read the
# CUDA module, whose libraries only a machine with a GPU needs.

if(NOT CPACK_GENERATOR STREQUAL "DEB")
  return()
endif()

file(GLOB_RECURSE files ${CPACK_TEMPORARY_DIRECTORY}/*)
list(FILTER files INCLUDE REGEX "/bin/braid(run)?$|/libbraid\\.so\\.${CPACK_PACKAGE_VERSION}$")

# dpkg-shlibdeps expects a source package around it, and DEBIAN to mark the root of the binary one.
file(WRITE ${CPACK_TOPLEVEL_DIRECTORY}/debian/control "")
file(MAKE_DIRECTORY ${CPACK_TEMPORARY_DIRECTORY}/DEBIAN)
execute_process(COMMAND dpkg-shlibdeps -O ${files} WORKING_DIRECTORY ${CPACK_TOPLEVEL_DIRECTORY}
  OUTPUT_VARIABLE found OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
file(REMOVE_RECURSE ${CPACK_TEMPORARY_DIRECTORY}/DEBIAN)
string(REPLACE "shlibs:Depends=" "" CPACK_DEBIAN_PACKAGE_DEPENDS "${found}")
string(APPEND CPACK_DEBIAN_PACKAGE_DEPENDS ", ca-certificates, libcurl4, libssl3")  # what hf:// loads on demand
