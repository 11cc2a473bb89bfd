# Simulate small data sets, and save what mirt and TAM make of them, for the tests in tests/irt.
# Rscript scripts/make_r_answers.R tests/irt/r_answers
# It needs mirt, TAM and jsonlite. Each answer records the version of the package that gave it.
suppressMessages({library(mirt); library(TAM)})
folder <- commandArgs(TRUE)[1]
dir.create(folder, showWarnings = FALSE)
set.seed(2021)

save_case <- function(name, responses, answers, package) {
  data <- paste0(name, ".csv")
  write.csv(responses, file.path(folder, data), row.names = FALSE, quote = FALSE, na = "")
  answers <- c(list(data = data, package = paste(package, packageVersion(package))), answers)
  jsonlite::write_json(answers, file.path(folder, paste0(name, ".json")),
                       auto_unbox = TRUE, digits = 7, na = "null", pretty = 1)
}

simulate <- function(itemtype, theta, a, b, guess = 0) {
  d <- -a * b
  if (itemtype == "gpcm") d <- cbind(0, t(apply(d, 1, cumsum)))
  responses <- simdata(matrix(a), d, itemtype = itemtype, Theta = matrix(theta), guess = guess)
  colnames(responses) <- paste0("item", seq_along(a))
  responses
}
slopes <- function(n_items) runif(n_items, 1, 2)
thresholds <- function(n_items, steps = 0) outer(runif(n_items, -1, 1), steps, "+")

# Far tighter than mirt's defaults, so that its answers are the maximum itself.
precisely <- function(estimator, ...) {
  estimator(..., quadpts = 101, TOL = 1e-8, verbose = FALSE,
            technical = list(NCYCLES = 50000, theta_lim = c(-8, 8)))
}

# Slopes and thresholds, with standard errors where the fit has them.
item_answers <- function(coefficients, model) {
  unname(lapply(coefficients[names(coefficients) != "GroupPars"], function(item) {
    b <- grep("^b", colnames(item))
    answer <- list(a = item[1, "a"], b = I(unname(item[1, b])))
    if (nrow(item) > 1) answer <- c(answer, list(se_a = item[2, "a"], se_b = I(unname(item[2, b]))))
    if (model == "3pl") {
      g <- item[1, "g"]
      answer <- c(answer, list(c = g, se_logit_c = item[2, "g"] / (g * (1 - g))))
    }
    answer
  }))
}

person_answers <- function(fit, responses, methods) {
  rows <- which(rowSums(responses, na.rm = TRUE) %in% 3:5)[1:8]
  scores <- lapply(methods, function(method) {
    found <- fscores(fit, method = method, response.pattern = responses[rows, ], quadpts = 101,
                     theta_lim = c(-8, 8))
    # mirt gives a WLE the curvature of its weighted likelihood; simstudy, the test's information.
    if (method == "WLE") found[, 2] <- 1 / sqrt(testinfo(fit, found[, 1, drop = FALSE]))
    setNames(as.data.frame(found[, 1:2]), c(method, paste0(method, "_se")))
  })
  do.call(cbind, c(list(data.frame(row = rows, ML_status = "finite")), scores))
}

one_group <- function(model, itemtype, responses) {
  specification <- sprintf("F = 1-%d", ncol(responses))
  if (model == "3pl") {
    specification <- sprintf("%s\nPRIOR = (1-%d, g, norm, -1.4, 0.5)", specification, ncol(responses))
  }
  fit <- precisely(mirt, responses, specification, itemtype, SE = TRUE)
  stopifnot(extract.mirt(fit, "converged"))
  coefficients <- coef(fit, IRTpars = TRUE, printSE = TRUE)
  items <- item_answers(coefficients, model)
  if (model == "gpcm") {
    # The delta method is applied here to mirt's covariances, as b_k = (d_(k-1) - d_k) / a.
    n_steps <- length(items[[1]]$b)
    for (j in seq_along(items)) {
      own <- (j - 1) * (n_steps + 1) + seq_len(n_steps + 1)
      slope <- cbind(-items[[j]]$b, -diff(diag(n_steps + 1))[, -1]) / items[[j]]$a
      items[[j]]$se_b <- I(sqrt(diag(slope %*% vcov(fit)[own, own] %*% t(slope))))
    }
  }
  by_sum <- fscores(fit, method = "EAPsum", full.scores = FALSE, quadpts = 101,
                    theta_lim = c(-8, 8), verbose = FALSE)
  answers <- list(
    model = model, loglik = logLik(fit), n_parameters = extract.mirt(fit, "nest"),
    AIC = extract.mirt(fit, "AIC"), BIC = extract.mirt(fit, "BIC"),
    latent_variance = coefficients$GroupPars[1, 2], se_latent_variance = coefficients$GroupPars[2, 2],
    items = items,
    # For the 3PL, mirt's WLE is not the root of Warm's equation.
    persons = person_answers(fit, responses, c("EAP", "MAP", if (model != "3pl") c("ML", "WLE"))),
    eap_for_summed_score = data.frame(EAP = by_sum[[2]], sd = by_sum[[3]])
  )
  if (model %in% c("rasch", "2pl", "grm")) {
    c2 <- M2(fit, type = "C2", quadpts = 101, theta_lim = c(-8, 8))
    answers$C2 <- c(list(statistic = c2$M2), as.list(c2[c("df", "RMSEA", "SRMSR", "CFI", "TLI")]))
  }
  save_case(paste0("fit_simulated_", model), responses, answers, "mirt")
}

one_group("rasch", "Rasch", simulate("dich", rnorm(400, sd = 1.3), rep(1, 8), thresholds(8)))
one_group("2pl", "2PL", simulate("dich", rnorm(400), slopes(8), thresholds(8)))
one_group("3pl", "3PL", simulate("dich", rnorm(800), slopes(8), thresholds(8), guess = 0.2))
one_group("grm", "graded", simulate("graded", rnorm(400), slopes(6), thresholds(6, -1:1)))
one_group("gpcm", "gpcm", simulate("gpcm", rnorm(400), slopes(6), thresholds(6, -1:1)))

# Two groups that differ in ability, and one item that is harder for the second.
a <- slopes(6)
b <- thresholds(6, -1:1)
responses <- rbind(simulate("graded", rnorm(300), a, b),
                   simulate("graded", rnorm(300, 0.4, 1.2), a, b + 0.6 * (1:6 == 2)))
group <- rep(c("a", "b"), each = 300)
two_groups <- function(freed) {
  equal <- setdiff(colnames(responses), freed)
  precisely(multipleGroup, responses, 1, factor(group), "graded",
            invariance = c(equal, "free_means", "free_var"))
}
model_answers <- function(fit) {
  coefficients <- coef(fit, IRTpars = TRUE, printSE = TRUE)
  list(loglik = logLik(fit), n_parameters = extract.mirt(fit, "nest"),
       focal_mean = coefficients$b$GroupPars[1, 1], focal_sd = sqrt(coefficients$b$GroupPars[1, 2]),
       items_reference = item_answers(coefficients$a, "grm"),
       items_focal = item_answers(coefficients$b, "grm"))
}
invariant <- two_groups(NULL)
tests <- data.frame(item = colnames(responses), df = 4)
tests$chi2 <- sapply(tests$item, function(item) 2 * (logLik(two_groups(item)) - logLik(invariant)))
tests$p_bh <- p.adjust(pchisq(tests$chi2, tests$df, lower.tail = FALSE), "BH")
tests$flagged <- tests$p_bh < 0.05
save_case("dif_simulated", data.frame(group, responses), package = "mirt", list(
  reference = "a", focal = "b", lr_tests = tests, items_with_a_category_unused_in_one_group = list(),
  invariant = model_answers(invariant), partial = model_answers(two_groups(tests$item[tests$flagged]))
))

# Joint maximum likelihood with no correction, and without zero and perfect totals.
responses <- simulate("dich", rnorm(300, sd = 1.5), rep(1, 15), 2 * thresholds(15))
kept <- responses[rowSums(responses) %in% 1:14, ]
invisible(capture.output(fit <- tam.jml(kept, bias = FALSE, verbose = FALSE,
                                        control = list(conv = 1e-10, convM = 1e-10))))
by_total <- data.frame(score = rowSums(kept), theta = fit$theta - mean(fit$xsi))
by_total <- by_total[!duplicated(by_total$score), ]
rownames(by_total) <- NULL
save_case("sub_simulated", responses, package = "TAM",
          list(jml_uncorrected = list(b = fit$xsi - mean(fit$xsi), theta_by_total = by_total)))
