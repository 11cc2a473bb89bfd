# A SimDesign script of about a minute: two tests of a slope, when the errors' spread varies.
library(SimDesign)

Design <- createDesign(n = c(30, 100, 300), slope = c(0, 0.2), spread = c(0, 1))

Generate <- function(condition, fixed_objects) {
  Attach(condition)
  x <- rnorm(n)
  data.frame(x, y = slope * x + rnorm(n, sd = exp(spread * x / 2)))
}

Analyse <- function(condition, dat, fixed_objects) {
  ordinary <- lm(y ~ x, dat)
  spread <- fitted(lm(log(residuals(ordinary)^2) ~ dat$x))
  weighted <- lm(y ~ x, dat, weights = exp(-spread))
  fits <- rbind(coef(summary(ordinary))[2, ], coef(summary(weighted))[2, ])
  c(b_ols = fits[[1, 1]], b_wls = fits[[2, 1]], p_ols = fits[[1, 4]], p_wls = fits[[2, 4]])
}

Summarise <- function(condition, results, fixed_objects) {
  c(bias = bias(results[1:2], condition$slope), RMSE = RMSE(results[1:2], condition$slope),
    rate = EDR(results[3:4]))
}

runSimulation(Design, as.integer(Sys.getenv("REPLICATIONS", 2500)), Generate, Analyse, Summarise,
              seed = 1:12)
