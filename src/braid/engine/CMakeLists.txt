braid_layer(engine
  SOURCES backend.cpp bulletin.cpp data_identity.cpp decoder.cpp earlier_run.cpp engine.cpp evaluation.cpp feeder.cpp job.cpp
    job_tokenizer.cpp layout.cpp model_access.cpp model_check.cpp output.cpp own_data.cpp preview.cpp rank.cpp
    read_ahead.cpp rehearsal.cpp resources.cpp restore.cpp run.cpp run_steps.cpp sampling.cpp saver.cpp startup.cpp
    state_io.cpp token_choice.cpp totals.cpp trainer.cpp updater.cpp
  USES checkpoint comm config cpu data doctor gpu meta models sync telemetry
  LIBRARIES OpenMP::OpenMP_CXX)
