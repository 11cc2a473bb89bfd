# Rscript jml.R RESPONSES.csv: the least seconds that TAM takes for Rasch JML, at its default tolerances.
X <- as.matrix(read.csv(commandArgs(TRUE)[1], header = FALSE))
once <- function() system.time(utils::capture.output(fit <- TAM::tam.jml(X, bias = FALSE, verbose = FALSE)))[[3]]
cat(min(suppressMessages(replicate(3, once()))))
