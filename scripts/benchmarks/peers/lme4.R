# One fit of a model with random slopes; and the time of each, in a bare loop over some data sets.
suppressMessages(library(lme4))

fit <- function(clusters) {
  quiet <- lmerControl(check.conv.singular = "ignore")
  model <- lmer(y ~ x + z + (x | school), clusters, control = quiet)
  c(estimate = fixef(model)[["x"]], se = sqrt(vcov(model)[2, 2]))
}

bare_loop <- function(frames) {
  fit(frames[[1]])
  seconds <- system.time(for (each in frames) suppressWarnings(fit(each)), gcFirst = FALSE)
  c(seconds[["elapsed"]], seconds[["user.self"]] + seconds[["sys.self"]]) / length(frames)
}
