braid_layer(tokenizer
  SOURCES added_tokens.cpp bpe.cpp byte_level.cpp chat.cpp chat_format.cpp declared_tokens.cpp decoder.cpp normalizer.cpp
    pipeline.cpp pre_tokenizer.cpp regex.cpp tokenizer.cpp unicode.cpp
  USES core
  LIBRARIES PkgConfig::pcre2 PkgConfig::utf8proc)
