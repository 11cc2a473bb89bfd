# A two-group GRM and its likelihood-ratio DIF scan, with mirt at its default accuracy.
# Rscript dif.R RESPONSES.csv N_TESTS
# The first column is the group. Prints the seconds and the log-likelihood of the invariant fit, then
# the seconds and the chi-squares of the first N_TESTS items' tests, each started from that fit.
args <- commandArgs(TRUE)
suppressMessages(library(mirt))
data <- read.csv(args[1], header = FALSE)
responses <- data[-1]
fit <- function() multipleGroup(responses, 1, factor(data[[1]]), itemtype = "graded", verbose = FALSE,
                                invariance = c(names(responses), "free_means", "free_var"))
fit_seconds <- Inf
for (attempt in 1:2) fit_seconds <- min(fit_seconds, system.time(invariant <- fit())[[3]])
scan_seconds <- system.time(
  tests <- DIF(invariant, c("a1", "d1", "d2", "d3"), scheme = "drop",
               items2test = seq_len(as.integer(args[2])), verbose = FALSE)
)[[3]]
cat(sprintf("%.6f", c(fit_seconds, logLik(invariant), scan_seconds, tests$X2)), "\n")
