braid_layer(tokenizer
  SOURCES tokenizer/added_tokens.cpp tokenizer/bpe.cpp tokenizer/byte_level.cpp tokenizer/chat.cpp
    tokenizer/chat_format.cpp tokenizer/declared_tokens.cpp tokenizer/decoder.cpp tokenizer/normalizer.cpp
    tokenizer/pipeline.cpp tokenizer/pre_tokenizer.cpp tokenizer/regex.cpp tokenizer/tokenizer.cpp tokenizer/unicode.cpp
  USES io
  LIBRARIES PkgConfig::pcre2 PkgConfig::utf8proc)

braid_layer(data
  SOURCES cache.cpp corpus.cpp dataset.cpp datasets.cpp encoder.cpp file_role.cpp find_files.cpp order.cpp packing.cpp
    permutation.cpp samples.cpp source_files.cpp stored_ids.cpp token_stream.cpp tokenize.cpp tokenized.cpp
    watched_file.cpp formats/input_file.cpp formats/megatron.cpp formats/plain_text.cpp formats/record.cpp
    formats/text_reader.cpp formats/token_file.cpp formats/write_megatron.cpp
  USES config tokenizer
  LIBRARIES nlohmann_json::nlohmann_json Threads::Threads ZLIB::ZLIB)
