braid_layer(doctor
  SOURCES allowances.cpp calibration.cpp cases.cpp collectives.cpp doctor.cpp figures.cpp layer_cases.cpp machine.cpp measure.cpp
    operands.cpp problem.cpp report.cpp self_check.cpp update_cases.cpp vector_cases.cpp workbench.cpp
  USES channel comm config cpu gpu meta)
