braid_layer(doctor
  SOURCES cases.cpp collectives.cpp doctor.cpp figures.cpp measure.cpp operands.cpp problem.cpp report.cpp
    self_check.cpp workbench.cpp
  USES comm cpu gpu meta)
