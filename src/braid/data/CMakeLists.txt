braid_layer(data
  SOURCES dataset.cpp find_files.cpp permutation.cpp plain_text.cpp samples.cpp token_file.cpp token_stream.cpp
  USES config)
