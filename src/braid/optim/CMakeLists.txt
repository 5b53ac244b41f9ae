braid_layer(optim SOURCES batch_schedule.cpp noise_scale.cpp rate_schedule.cpp update_rule.cpp USES core)
