braid_layer(telemetry
  SOURCES event_log.cpp metrics.cpp run_folder.cpp run_lock.cpp
    timing/analysis.cpp timing/profile.cpp timing/profiler.cpp timing/recorder.cpp timing/stragglers.cpp
    timing/timed_device.cpp timing/timed_transport.cpp timing/trace_file.cpp
    report/line_chart.cpp report/markup.cpp report/rank_sections.cpp report/report.cpp report/run_record.cpp
    report/run_sections.cpp
  USES config core world
  LIBRARIES nlohmann_json::nlohmann_json)
