// A configuration is refused, or else it resolves and what is written of it can be read again.

#include <braid/models/models.h>
#include "tests/fuzz/harness.h"

void braid::fuzz::run(std::string_view input) {
  Config config;
  try {
    config = load_config(write_file("run.yaml", input));
    validate(config);
    write_shape(config.model, resolve_shape(config, std::nullopt));
  } catch (const ConfigError&) {
    return;
  }
  const Config reread = parse_config(to_yaml(config), "config.yaml");
  require(differences(config, reread).empty(), "this does not load back unchanged:\n{}", to_yaml(config));
}
