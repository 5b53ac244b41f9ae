braid_layer(comm
  SOURCES descriptor.cpp world.cpp
    store/protocol.cpp store/rendezvous.cpp store/server.cpp store/socket.cpp store/store.cpp
    launch/keeper.cpp launch/launch.cpp launch/signals.cpp launch/supervisor.cpp
    ucx/agreement.cpp ucx/call_queue.cpp ucx/collectives.cpp ucx/communicator.cpp ucx/link.cpp ucx/progress.cpp
    ucx/settings.cpp ucx/signals.cpp ucx/sum.cpp ucx/transport.cpp ucx/worker.cpp
  USES core
  LIBRARIES PkgConfig::ucx Threads::Threads ${CMAKE_DL_LIBS})
set_source_files_properties(ucx/sum.cpp PROPERTIES COMPILE_OPTIONS -fopenmp-simd)
add_subdirectory(local)
