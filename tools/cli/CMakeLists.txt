braid_layer(cli
  SOURCES data.cpp doctor.cpp export.cpp fit.cpp inference.cpp plan.cpp ranks.cpp settings.cpp
    terminal.cpp train.cpp
  USES launch plan scaling
  LIBRARIES nlohmann_json::nlohmann_json)

foreach(program braid braidrun)
  add_executable(${program} ${program}.cpp)
  target_compile_definitions(${program} PRIVATE BRAID_VERSION="${PROJECT_VERSION}")
  # CLI11 is slow to optimise. But at -O0, this file's copies of std::string's functions would serve the whole program.
  target_compile_options(${program} PRIVATE -O1)
  target_link_libraries(${program} PRIVATE braid_cli CLI11::CLI11)
endforeach()
target_sources(braid PRIVATE help.cpp)
target_sources(braidrun PRIVATE launch_flags.cpp)
