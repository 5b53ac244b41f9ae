braid_layer(config
  SOURCES config.cpp fields.cpp keys.cpp load.cpp model_shape.cpp numbers.cpp source_text.cpp spelling.cpp value.cpp
  USES core
  LIBRARIES yaml-cpp)
