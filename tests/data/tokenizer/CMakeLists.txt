braid_test(tokenizer SOURCES encode_test.cpp fixture.cpp load_test.cpp USES tokenizer
  LIBRARIES nlohmann_json::nlohmann_json)
