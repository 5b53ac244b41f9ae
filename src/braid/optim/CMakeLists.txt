braid_layer(optim SOURCES rate_schedule.cpp update_rule.cpp USES core)
