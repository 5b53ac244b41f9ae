braid_layer(tokenizer
  SOURCES tokenizer/added_tokens.cpp tokenizer/bpe.cpp tokenizer/chat.cpp tokenizer/normalizer.cpp
    tokenizer/pipeline.cpp tokenizer/pre_tokenizer.cpp tokenizer/regex.cpp tokenizer/tokenizer.cpp tokenizer/unicode.cpp
  USES io
  LIBRARIES PkgConfig::pcre2 PkgConfig::utf8proc)

braid_layer(data
  SOURCES cache.cpp corpus.cpp datasets.cpp encoder.cpp file_roles.cpp order.cpp packing.cpp source_files.cpp
    token_stream.cpp tokenized.cpp watched_file.cpp
    formats/csv_rows.cpp formats/input_file.cpp formats/json_rows.cpp formats/megatron.cpp formats/npy.cpp
    formats/record.cpp formats/rows.cpp formats/token_file.cpp formats/write_megatron.cpp
  USES config tokenizer
  LIBRARIES nlohmann_json::nlohmann_json Threads::Threads ${CMAKE_DL_LIBS})
add_subdirectory(formats/arrow)
