braid_layer(data
  SOURCES cache.cpp corpus.cpp dataset.cpp datasets.cpp encoder.cpp file_role.cpp find_files.cpp input_file.cpp
    megatron.cpp order.cpp packing.cpp permutation.cpp plain_text.cpp record.cpp samples.cpp source_files.cpp
    stored_ids.cpp text_reader.cpp token_file.cpp token_stream.cpp tokenize.cpp tokenized.cpp watched_file.cpp
    write_megatron.cpp
  USES config tokenizer
  LIBRARIES nlohmann_json::nlohmann_json Threads::Threads ZLIB::ZLIB)
