braid_layer(checkpoint
  SOURCES checkpoint.cpp checkpoint_reader.cpp coverage.cpp export.cpp history.cpp hugging_face_config.cpp
    hugging_face_shape.cpp hugging_face_weights.cpp manifest.cpp migration.cpp safetensors_reader.cpp
    safetensors_writer.cpp staged_folder.cpp stored_model.cpp tokenizer_info.cpp
  USES config core data
  LIBRARIES nlohmann_json::nlohmann_json)
