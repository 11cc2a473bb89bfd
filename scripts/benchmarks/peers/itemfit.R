# Rscript itemfit.R RESPONSES.csv: the least seconds that mirt takes for S-X2, and its mean ratio to df.
X <- read.csv(commandArgs(TRUE)[1], header = FALSE)
model <- mirt::mirt(X, 1, verbose = FALSE)
seconds <- min(replicate(3, system.time(mirt::itemfit(model))[[3]]))
fit <- mirt::itemfit(model)
cat(seconds, mean(fit$S_X2 / fit$df.S_X2))
