braid_layer(doctor
  SOURCES calibration.cpp cases.cpp collectives.cpp doctor.cpp figures.cpp machine.cpp measure.cpp operands.cpp
    problem.cpp report.cpp self_check.cpp workbench.cpp
  USES comm config cpu gpu meta)
