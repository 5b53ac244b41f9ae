# Of the configuration layer, this needs only the header of ModelShape.
braid_layer(checkpoint
  SOURCES checkpoint.cpp checkpoint_reader.cpp coverage.cpp export.cpp history.cpp hugging_face_config.cpp
    hugging_face_shape.cpp hugging_face_weights.cpp manifest.cpp safetensors_reader.cpp safetensors_writer.cpp stored_model.cpp
  USES core
  LIBRARIES nlohmann_json::nlohmann_json)
