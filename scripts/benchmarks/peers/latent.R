# A graded response model with an empirical histogram of ability, with mirt at its default accuracy.
# Rscript latent.R RESPONSES.csv CUT
# Prints the seconds, the log-likelihood, and the consistency of the cut under that histogram.
args <- commandArgs(TRUE)
suppressMessages(library(mirt))
responses <- read.csv(args[1], header = FALSE)
invisible(mirt(responses, 1, itemtype = "graded", verbose = FALSE))  # loads and warms up the package
seconds <- system.time(
  fit <- mirt(responses, 1, itemtype = "graded", dentype = "EH", verbose = FALSE)
)[[3]]

theta <- fit@Model$Theta
by_score <- matrix(1, nrow(theta), 1)
for (item in seq_along(responses)) {
  p <- probtrace(extract.item(fit, item), theta)
  grown <- matrix(0, nrow(theta), ncol(by_score) + ncol(p) - 1)
  for (k in seq_len(ncol(p))) {
    columns <- seq_len(ncol(by_score)) + k - 1
    grown[, columns] <- grown[, columns] + by_score * p[, k]
  }
  by_score <- grown
}
negative <- rowSums(by_score[, seq_len(as.integer(args[2]))])
consistency <- sum(fit@Internals$Prior[[1]] * (negative^2 + (1 - negative)^2))
cat(sprintf("%.6f", c(seconds, logLik(fit), consistency)), "\n")
