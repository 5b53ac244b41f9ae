braid_layer(config
  SOURCES cluster.cpp config.cpp datasheets.cpp fields.cpp key_help.cpp key_table.cpp keys.cpp load.cpp model_shape.cpp
    numbers.cpp ready_files.cpp source_text.cpp spelling.cpp value.cpp
  USES io
  LIBRARIES yaml-cpp ${CMAKE_DL_LIBS})
