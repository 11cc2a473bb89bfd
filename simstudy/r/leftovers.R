# In SimDesign on one core, Summarise finds R as the replications left it. Here they ran elsewhere.
# So each stores its packages and options, which Summarise gets; and the names of the variables that
# it changed, which Summarise must not read.

LEFT <- "simstudy_left"  # An attribute of a result's layout.

left_by <- function(result, script) {
  places <- names(result$shift$added$places)
  # Only those that the script's code names, as a package may set one on its first use alone.
  options <- result$shift$options[names(result$shift$options) %in% script$simulation$option_names]
  left <- Filter(length, list(
    variables = result$changed,
    packages = rev(sub("^package:", "", grep("^package:", places, value = TRUE))),
    options = Filter(is.atomic, options)
  ))
  if (length(left)) left
}

take_over <- function(left) {
  for (package in gathered(left, "packages")) {
    suppressPackageStartupMessages(library(package, character.only = TRUE))
  }
  for (each in left) if (length(each$options)) options(each$options)
}

# Gives an environment, which gains each of the names when its present value is read.
watch_variables <- function(names) {
  used <- new.env()
  lapply(setdiff(names, ".Random.seed"), function(name) {
    if (!exists(name, GLOBAL)) return()
    value <- get(name, GLOBAL)
    delayedAssign(name, used[[name]] <- value, assign.env = GLOBAL)
  })
  used
}

explaining_absence <- function(left_variables, call) {
  withCallingHandlers(call, error = function(error) {
    absent <- Filter(function(name) !exists(name, GLOBAL), left_variables)
    words <- strsplit(conditionMessage(error), "[^[:alnum:]._]+")[[1L]]
    if (length(wanted <- intersect(absent, words))) {
      refuse(
        "Summarise needs ", toString(wanted), ", which only the replications define, as with ",
        "source() or `<<-`. They run apart from it. Define that in Summarise too, and run again: ",
        "the replications are stored."
      )
    }
  })
}

# The variables that only the replications' code assigns with `<<-`. One that fails stores nothing,
# so a count of failures shows nowhere else.
assigned_by_replications <- function(surveys) {
  of_roles <- function(...) reached_from(paste0("runSimulation's ", c(...)), surveys)
  own <- setdiff(of_roles("generate", "analyse"), of_roles("summarise"))
  as.character(gathered(surveys[own], "assigned"))
}

reached_from <- function(parts, surveys) {
  named <- gathered(surveys[parts], c("variables", "functions", "texts"))
  found <- intersect(c(parts, named), names(surveys))
  if (all(found %in% parts)) found else reached_from(found, surveys)
}
