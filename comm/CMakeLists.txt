braid_layer(channel SOURCES channel.cpp local.cpp preconnected.cpp USES core)

# The CUDA module has a copy of this part, which needs no transport's library.
braid_layer(world
  SOURCES arguments.cpp descriptor.cpp world.cpp store/handshake.cpp store/protocol.cpp store/rank_status.cpp
    store/secret.cpp store/socket.cpp store/store.cpp
  USES io
  LIBRARIES PkgConfig::sodium Threads::Threads)

braid_layer(comm
  SOURCES store/environment.cpp store/server.cpp ucx/call_queue.cpp ucx/collectives.cpp ucx/link.cpp ucx/progress.cpp
    ucx/settings.cpp ucx/signals.cpp ucx/transport.cpp ucx/worker.cpp staged/transport.cpp
  USES world
  LIBRARIES PkgConfig::ucx Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(braid_comm INTERFACE LINKER:--undefined=braid_restore_signals)
set_source_files_properties(ucx/signals.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)  # so that it alone is pulled in
# GCC 12 warns about its own coroutine frames in an included file.
set_source_files_properties(ucx/collectives.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS -fopenmp-simd)

add_subdirectory(gpu)
if(BRAID_HAS_CUDA)
  add_subdirectory(nccl)
endif()
