braid_layer(plan
  SOURCES bounds.cpp cost_model.cpp layouts.cpp plan.cpp planner.cpp ranking.cpp search.cpp seating.cpp simulator.cpp
    step.cpp symmetry.cpp timeline.cpp tracing.cpp
  USES engine)
