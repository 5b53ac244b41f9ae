add_executable(tokenizer_speed EXCLUDE_FROM_ALL tokenizer_speed.cpp)
target_link_libraries(tokenizer_speed PRIVATE braid_telemetry braid_tokenizer fmt::fmt OpenMP::OpenMP_CXX)

add_executable(all_reduce EXCLUDE_FROM_ALL all_reduce.cpp)
target_link_libraries(all_reduce PRIVATE braid::braid)
