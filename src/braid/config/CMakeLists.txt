braid_layer(config
  SOURCES cluster.cpp config.cpp datasheets.cpp fields.cpp key_table.cpp keys.cpp load.cpp model_shape.cpp numbers.cpp
    source_text.cpp spelling.cpp value.cpp
  USES core
  LIBRARIES yaml-cpp)
