# A script written for SimDesign: catch its call of runSimulation, and call its functions as
# SimDesign would.

NEVER_EVALUATED <- c("cl", "ncores", "notifier", "arrayID", "array2row")
ROLES <- c("prepare", "generate", "analyse", "summarise")
RUNS <- c("runSimulation", "runArraySimulation")
REPEATS <- c("for", "while", "repeat", "function", "replicate", "lapply", "sapply", "Map", "%do%")
REPLICATION <- "one_replication"  # The function that calls Generate and Analyse.
LONGEST_LABEL <- 60L

intercept_simdesign <- function() {
  intercept <- function(home) {
    for (name in intersect(c(RUNS, "SimSolve"), names(home))) {
      stand_in <- home[[name]]
      body(stand_in) <- bquote(.(reached)(.(name), environment(), match.call()))
      replace_function(name, stand_in, home)
    }
  }
  setHook(packageEvent("SimDesign", "onLoad"), function(...) intercept(asNamespace("SimDesign")))
  if (isNamespaceLoaded("SimDesign")) intercept(asNamespace("SimDesign"))
  if ("package:SimDesign" %in% search()) intercept(as.environment("package:SimDesign"))
}

reached <- function(name, frame, call) {
  given <- setdiff(names(call)[-1L], "")
  if (name == "SimSolve") {
    refuse("It calls SimSolve, which simstudy does not run. Call runSimulation.")
  }
  values <- mget(setdiff(intersect(given, names(frame)), NEVER_EVALUATED), frame)
  if ("..." %in% names(frame)) values <- c(values, eval(quote(list(...)), frame))
  for (package in c("SimDesign", values[["packages"]])) {
    suppressPackageStartupMessages(library(package, character.only = TRUE))
  }
  invokeRestart("reached_simulation", list(values = values, given = given, code = call))
}

# The parts to fingerprint, what workers need, and what simdesign.py is told.
describe_simulation <- function(script, code) {
  if (is.null(script$call)) {
    refuse(
      "It never calls runSimulation, so it is no script for SimDesign. To use its functions in a ",
      "study, declare them with simstudy.r.function."
    )
  }
  values <- list2env(script$call$values)  # Unlike a list, this matches no name in part.
  if (!is.function(values$summarise)) values$summarise <- NULL
  functions <- Filter(length, mget(ROLES, values, ifnotfound = list(NULL)))
  design <- if (is.null(values$design)) data.frame(row.names = 1L) else values$design
  if (is.null(functions$analyse) || !is.data.frame(design) || !is.numeric(values$replications)) {
    refuse("Its runSimulation needs `analyse`, `replications`, and a data frame as its design.")
  }
  flags <- c("allow_na", "allow_nan", "warnings_as_errors")
  control <- sapply(flags, function(name) isTRUE(values$control[[name]]), simplify = FALSE)
  control$numbered <- isTRUE(values$control$include_replication_index) ||
    isTRUE(values$control$include_reps)

  # These serve the call alone, so code that looks up a computed name is not taken to need them.
  apart <- as.list(script$call$code)[c("design", "replications", "summarise", "seed")]
  apart <- unlist(lapply(apart, all.vars))
  is_by_row <- uses_row_number(script$globals, functions[names(functions) != "summarise"])
  parts <- c(functions, list(
    fixed_objects = values$fixed_objects, control = control,
    design = if (is_by_row) as.list(design) else Filter(length, lapply(design, beyond_labels))
  ))
  rest <- as.list(code)[script$place:length(code)]
  list(
    parts = structure(parts, names = paste0("runSimulation's ", names(parts))),
    not_found_by_name = apart,
    image = list(
      functions = functions, design = design, fixed_objects = values$fixed_objects,
      control = control
    ),
    news = list(
      roles = names(functions), columns = lapply(design, column_labels), n_rows = nrow(design),
      ids = attr(design, "Design.ID"), is_by_row = is_by_row, numbered = control$numbered,
      replications = as.integer(values$replications), seeds = seeds_given(values),
      script_seed = script$seed, line = attr(code, "srcref")[[script$place]][[1L]],
      given = c(script$call$given, paste0("control$", names(values$control), recycle0 = TRUE)),
      goes_on = length(rest) > 1L || !is_just_a_run(rest[[1L]]),
      may_call_again = may_call_again(rest, script$globals)
    )
  )
}

# Whether a statement only makes the call, and perhaps assigns its value.
is_just_a_run <- function(statement) {
  if (!is.call(statement)) return(FALSE)
  head <- utils::tail(all.names(statement[[1L]]), 1L)
  if (any(head %in% c("<-", "="))) is_just_a_run(statement[[3L]]) else any(head %in% RUNS)
}

# `rest` is the statement that made the first call, and those after it.
may_call_again <- function(rest, globals) {
  # The script's own functions may make the call, or call others that do.
  bodies <- lapply(Filter(is.function, globals), function(each) all.names(body(each)))
  callers <- RUNS
  repeat {
    found <- union(callers, names(Filter(function(names) any(names %in% callers), bodies)))
    if (length(found) == length(callers)) break
    callers <- found
  }
  if (any(unlist(lapply(rest[-1L], all.names)) %in% callers)) return(TRUE)
  first <- all.names(rest[[1L]])
  !is_just_a_run(rest[[1L]]) &&
    (sum(first %in% RUNS) != 1L || any(first %in% c(REPEATS, setdiff(callers, RUNS))))
}

seeds_given <- function(values) {
  seed <- if (is.null(values$iseed)) values$seed else values$iseed
  if (is.list(seed)) seed <- c(attr(seed, "iseed"), seed[[1L]][[2L]])[[1L]]  # From genSeeds.
  sprintf("%.0f", as.double(seed))
}

uses_row_number <- function(globals, functions) {
  surveys <- lapply(c(Filter(is.function, globals), functions), survey)
  any(vapply(surveys, function(found) "ID" %in% c(found$variables, found$columns, found$texts), NA))
}

# Each value of a column, as its kind and a text.
column_labels <- function(column) {
  if (is.list(column)) {
    texts <- vapply(column, as_typed, "")
    long <- nchar(texts) > LONGEST_LABEL
    texts[long] <- paste("level", match(texts[long], unique(texts)))
    own <- names(column)
    is_named <- length(own) && all(nzchar(own)) && identical(match(own, own), match(texts, texts))
    if (is_named) texts <- own
    return(list(rep("character", length(texts)), unname(texts)))
  }
  kind <- if (is.numeric(column)) "double" else if (is.logical(column)) "logical" else "character"
  texts <- if (is.numeric(column)) sprintf("%.17g", as.double(column)) else as.character(column)
  list(ifelse(is.na(column), "character", kind), ifelse(is.na(column), "NA", texts))
}

as_typed <- function(value) {
  paste(trimws(deparse(value, 500L, control = c("niceNames", "showAttributes"))), collapse = " ")
}

# What a column's labels leave out.
beyond_labels <- function(column) {
  if (!is.list(column)) return(attributes(unname(column)))
  is_plain <- vapply(column, function(each) is.null(each) || is.atomic(each), NA)
  is_spelled <- identical(column_labels(column)[[2L]], vapply(column, as_typed, ""))
  if (!all(is_plain) || !is_spelled) unique(column)
}

# A row is bound anew for each piece of work, and making a tibble takes as long as a quick analysis.
condition_in <- function(script, row) {
  if (is.null(script$conditions)) script$conditions <- utils::hashtab()
  if (is.null(script$conditions[[row]])) {
    script$conditions[[row]] <- new_condition(script$simulation, row)
  }
  script$conditions[[row]]
}

new_condition <- function(simulation, row) {
  design <- as.data.frame(simulation$design)
  condition <- design[row, , drop = FALSE]
  if (simulation$control$numbered) condition <- cbind(REPLICATION = 0L, condition)
  if (!"ID" %in% names(design)) condition <- cbind(ID = row, condition)
  if (inherits(simulation$design, "tbl")) dplyr::as_tibble(condition) else condition
}

on_bind_role <- function(integers, pieces) {
  script <- slots[[integers[[2L]]]]
  simulation <- script$simulation
  name <- as_text(pieces[[1L]])
  inputs <- vapply(pieces[-1L], as_text, "")
  constants <- list(
    condition = condition_in(script, integers[[3L]]), fixed_objects = simulation$fixed_objects
  )
  role <- function(name) as_one_function(simulation$functions[[tolower(name)]], name)
  adapted <- function(fun) {
    if (simulation$control$warnings_as_errors && name != "prepare") fun <- strict(fun)
    if ("replication" %in% inputs) numbered(fun) else fun
  }
  constants <- constants[setdiff(names(constants), inputs)]
  if (name != "Analyse") {
    return(bind(integers[[1L]], script, name, adapted(role(name)), constants, inputs))
  }
  generate <- if (length(simulation$functions$generate)) role("Generate")
  bind(integers[[1L]], script, REPLICATION, adapted(in_turn(generate, role(name))), constants,
    inputs, outputs = analysis_outputs, data = if (length(generate)) adapted(generate)
  )
}

# Only the seeds that Generate sets are reported: an analysis may well have one of its own.
in_turn <- function(generate, analyse) {
  enclosed(Generate = generate, Analyse = analyse, seen = seen, function(condition, fixed_objects) {
    if (is.null(Generate)) {
      return(Analyse(condition = condition, dat = NA, fixed_objects = fixed_objects))
    }
    dat <- Generate(condition = condition, fixed_objects = fixed_objects)
    seeds <- seen$seeds
    result <- Analyse(condition = condition, dat = dat, fixed_objects = fixed_objects)
    if (!is.null(seen$seeds)) seen$seeds <- as.character(seeds)
    result
  })
}

# A function with just these variables around it, so that it can be saved for a console.
enclosed <- function(fun, ...) `environment<-`(fun, list2env(list(...), parent = baseenv()))

strict <- function(fun) {
  enclosed(own = fun, function(...) {
    withCallingHandlers(own(...), warning = function(warning) stop(conditionMessage(warning)))
  })
}

numbered <- function(fun) {
  enclosed(own = fun, function(condition, replication, ...) {
    condition$REPLICATION <- as.integer(replication) + 1L
    own(condition = condition, ...)
  })
}

# In a list of functions, AnalyseIf and GenerateIf leave one out by raising a certain error.
as_one_function <- function(functions, name) {
  if (is.function(functions)) return(functions)
  leaving <- paste0(toupper(name), "IF RAISED ERROR")
  enclosed(functions = functions, leaving = leaving, name = name, function(...) {
    values <- lapply(functions, function(one_of_them) {
      callCC(function(leave) {
        withCallingHandlers(one_of_them(...), error = function(error) {
          if (identical(conditionMessage(error), leaving)) leave(NULL)
        })
      })
    })
    values <- values[!vapply(values, is.null, NA)]
    if (!length(values)) stop(name, "If leaves no function for this condition.", call. = FALSE)
    if (name == "Generate") return(values[[length(values)]])
    is_row <- vapply(values, function(x) is.numeric(x) || (is.data.frame(x) && nrow(x) == 1L), NA)
    if (all(is_row)) unlist(values) else values
  })
}
