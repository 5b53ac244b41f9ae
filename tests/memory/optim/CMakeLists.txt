braid_test(optim SOURCES rate_schedule_test.cpp USES memory)
