# Observe what the user's code does: its warnings and errors, and its files, seeds and options.

seen <- new.env()  # Since the last reply.
in_call <- FALSE
MOST_WARNINGS <- 5L
MOST_FRAMES <- 50L

take_news <- function() {
  news <- as.list(seen)
  rm(list = names(news), envir = seen)
  news
}

note <- function(kind, texts) seen[[kind]] <- unique(c(seen[[kind]], texts))

note_warning <- function(warning) {
  level <- getOption("warn")
  if (!in_call || level >= 2) return()  # From 2 up, R goes on to make an error of it.
  if (level >= 0 && length(seen$warnings) < MOST_WARNINGS) {
    note("warnings", paste(conditionMessage(warning), collapse = " "))
  }
  tryInvokeRestart("muffleWarning")
}

# All of the user's code runs through this, so that a traceback can start here.
run_users <- function(code, variables = globalenv(), around = NULL) eval(code, variables, around)

called_names <- function(calls) {
  vapply(calls, function(call) if (is.symbol(call[[1L]])) as.character(call[[1L]]) else "", "")
}

note_traceback <- function(error) {
  calls <- as.list(sys.calls())
  heads <- called_names(calls)
  first <- max(which(heads == "run_users"), 0L) + 3L  # After it and the two frames of `eval`.
  last <- min(which(heads == ".handleSimpleError" & seq_along(heads) >= first), length(calls)) - 1L
  if (first == 3L || first > last) return()
  seen$traceback <- vapply(utils::tail(calls[first:last], MOST_FRAMES), describe_call, "")
}

describe_call <- function(call) {
  text <- strtrim(deparse(call, width.cutoff = 120L, nlines = 1L), 160L)
  place <- attr(call, "srcref")
  if (is.null(place)) return(text)
  sprintf("%s  at %s, line %d", text, basename(attr(place, "srcfile")$filename), place[[1L]])
}

failure <- function(error) {
  in_call <<- FALSE
  c(take_news(), list(error = paste(conditionMessage(error), collapse = " ")))
}

note_file <- function(paths, mode = "r") {
  if (!is.character(paths) || length(paths) != 1L || is.na(paths)) return()
  if (any(startsWith(paths, own_folders))) return()
  path <- .Internal(path.expand(paths))
  if (!grepl("^([/\\\\]|.:)", path, useBytes = TRUE)) path <- file.path(getwd(), path)
  note(switch(substr(mode, 1L, 1L), w = "written", a = "appended", "read"), path)
}

own_folders <- paste0(c(R.home(), tempdir()), "/")

note_seed <- function(seed) note("seeds", if (is.null(seed)) "the clock" else paste(seed[1L]))

# What a package does as it loads, it does again in every R.
is_loading_package <- function() {
  any(called_names(sys.calls()) %in% c("loadNamespace", "attachNamespace", "runHook"))
}

replace_function <- function(name, value, home = baseenv()) {
  unlockBinding(name, home)
  assign(name, value, envir = home)
  lockBinding(name, home)
}

# Make a function of base R run some code first. The code sees its arguments.
hook <- function(name, code) {
  original <- baseenv()[[name]]
  body(original) <- call("{", code, body(original))
  replace_function(name, original)
}

# Make a function of base R call `around`, whose first argument makes the real call when it is
# evaluated. Unlike `hook`, this keeps the function's byte code, which is slow to make again.
wrap <- function(name, around, ...) {
  stand_in <- baseenv()[[name]]
  real <- call("$", list2env(structure(list(stand_in), names = name)), as.name(name))
  again <- function(call, frame) eval(`[[<-`(call, 1L, real), frame)
  real_call <- bquote(.(again)(sys.call(), parent.frame()))
  body(stand_in) <- as.call(list(around, real_call, quote(sys.call()), ...))
  replace_function(name, stand_in)
}

install_hooks <- function() {
  for (name in c("file", "gzfile", "bzfile", "xzfile")) {
    hook(name, bquote(.(note_file)(description, open)))
  }
  hook("path.expand", bquote(.(note_file)(path)))  # Compiled readers begin with this.
  hook("set.seed", bquote(.(note_seed)(seed)))
  replace_function("closeAllConnections", function() {
    while (sink.number()) sink()
    numbers <- setdiff(getAllConnections(), c(0:2, requests, replies))
    for (number in numbers) close(getConnection(number))
  })
}
