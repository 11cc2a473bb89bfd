# A SimDesign script that does almost nothing, for the cost of one more replication.
library(SimDesign)

Design <- createDesign(k = 1:4)
Generate <- function(condition, fixed_objects) rnorm(10)
Analyse <- function(condition, dat, fixed_objects) c(m = mean(dat))
Summarise <- function(condition, results, fixed_objects) c(m = mean(results$m))

runSimulation(Design, as.integer(Sys.getenv("REPLICATIONS", 100)), Generate, Analyse, Summarise,
              seed = 1:4)
