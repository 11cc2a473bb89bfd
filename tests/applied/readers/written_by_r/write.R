# Writes this folder: parameters for simulated data as mirt and TAM save them, and mirt's curves.
library(mirt)
set.seed(1)
theta <- rnorm(600)
answers <- function(k) {
  thresholds <- runif(1, -0.5, 0.5) + seq(-1, 1, length.out = k - 1) * (k > 2)
  findInterval(runif(1, 1, 2) * theta + rlogis(600), thresholds)
}
data <- as.data.frame(lapply(c(q1 = 2, q2 = 2, q3 = 3, q4 = 4, q5 = 4), answers))
models <- list(
  graded = mirt(data, 1),
  gpcm = mirt(data, 1, c("3PL", "2PL", "gpcm", "gpcm", "gpcm"), TOL = 0.01),
  rasch = mirt(data, 1, "Rasch")
)
expected <- list()
for (name in names(models)) {
  m <- models[[name]]
  write.csv(coef(m, simplify = TRUE)$items, paste0(name, "_intercepts.csv"))
  write.csv(coef(m, simplify = TRUE, IRTpars = TRUE)$items, paste0(name, "_difficulties.csv"))
  expected[[name]] <- expected.test(m, matrix(c(-1, 0.5, 2)))
}
write.csv(coef(m, simplify = TRUE), "rasch_whole.csv")
write.csv(coef(m), "rasch_row.csv")
write.csv(coef(m, as.data.frame = TRUE), "rasch_column.csv")
write.table(coef(models$graded, simplify = TRUE)$items, "graded_table.txt")
expected$rasch_sd <- sqrt(coef(m, simplify = TRUE)$cov[1])

# TAM keeps the curves of its last step but one, so it has to converge closely.
control <- list(nodes = seq(-6, 6, 0.5), conv = 1e-11, convD = 1e-11, convM = 1e-11, maxiter = 5000)
tam <- TAM::tam.mml.2pl(data, irtmodel = "GPCM", control = control)
write.csv(tam$item_irt, "tam_steps.csv")
curves <- tam$rprobs[, , match(c(-1, 0.5, 2), tam$theta)]
expected$tam <- apply(curves, 3, function(p) sum(t(p) * 0:3, na.rm = TRUE))
write.csv(expected, "expected.csv", row.names = FALSE)
