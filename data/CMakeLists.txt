braid_layer(tokenizer
  SOURCES tokenizer/added_tokens.cpp tokenizer/bpe.cpp tokenizer/chat.cpp tokenizer/normalizer.cpp
    tokenizer/pipeline.cpp tokenizer/pre_tokenizer.cpp tokenizer/regex.cpp tokenizer/tokenizer.cpp tokenizer/unicode.cpp
  USES io
  LIBRARIES PkgConfig::pcre2 PkgConfig::utf8proc)

# libcurl and libcrypto are loaded on demand, so this takes only their headers.
braid_layer(hub
  SOURCES hub/client.cpp hub/http.cpp hub/listing.cpp hub/model_files.cpp hub/repository_cache.cpp hub/settings.cpp
    hub/snapshot.cpp
  USES config
  LIBRARIES nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
target_include_directories(braid_hub SYSTEM PRIVATE
  $<TARGET_PROPERTY:PkgConfig::curl,INTERFACE_INCLUDE_DIRECTORIES>
  $<TARGET_PROPERTY:PkgConfig::crypto,INTERFACE_INCLUDE_DIRECTORIES>)
target_compile_definitions(braid_hub PRIVATE BRAID_VERSION="${PROJECT_VERSION}")

braid_layer(data
  SOURCES cache.cpp corpus.cpp datasets.cpp encoder.cpp file_roles.cpp order.cpp packing.cpp source_files.cpp
    hub_source.cpp token_stream.cpp tokenized.cpp watched_file.cpp
    formats/input_file.cpp formats/json_lines.cpp formats/megatron.cpp formats/record.cpp formats/token_file.cpp
    formats/write_megatron.cpp
  USES config hub tokenizer
  LIBRARIES nlohmann_json::nlohmann_json Threads::Threads)
