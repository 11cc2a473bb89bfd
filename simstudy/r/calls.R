# Call the user's functions, and keep their values. Python chooses the slot for each script, bound
# function and value, and uses a slot again when it has no more need of what is there.

slots <- list()
# A call's integers are its seed, the slots of the bound function and of its value, and then that of
# each input; or 0 for an input that comes in the piece. Any more are the slots of the steps whose
# changes it finds; with none, those are its inputs.
SEED_WORDS <- seq_len(624L)
FUNCTION_SLOT <- 625L
VALUE_SLOT <- 626L

on_bind <- function(integers, pieces) {
  script <- slots[[integers[[2L]]]]
  name <- as_text(pieces[[1L]])
  fun <- c(script$globals, attached_values(script$places))[[name]]
  bind(integers[[1L]], script, name, fun, unserialize(pieces[[2L]]),
    inputs = vapply(pieces[-(1:2)], as_text, ""), outputs = if (integers[[3L]]) method_outputs
  )
}

# `outputs` is for a method: a function of the bound function and its result that gives the reply.
# `data` is for one that makes its own data: a function of the same arguments that gives them.
bind <- function(slot, script, name, fun, constants, inputs, outputs = NULL, data = NULL) {
  # The arguments go by their names, so that R never has to print a data set to show a call.
  arguments <- sapply(c(names(constants), inputs), as.name, simplify = FALSE)
  slots[[slot]] <<- list2env(list(
    script = script, name = name, constants = as.list(constants), inputs = inputs,
    call = as.call(c(as.name(name), arguments)), outputs = outputs, data = data,
    home = list2env(structure(list(fun), names = name), parent = GLOBAL)
  ))
  reply()
}

parse_call <- function(integers, pieces) {
  bound <- slots[[integers[[FUNCTION_SLOT]]]]
  arguments <- bound$constants
  if (length(pieces)) arguments <- c(arguments, unserialize(pieces[[1L]]))
  held <- NULL
  for (k in seq_along(bound$inputs)) {
    if (slot <- integers[[VALUE_SLOT + k]]) {
      held <- c(held, slots[slot])
      arguments[bound$inputs[[k]]] <- list(slots[[slot]]$value)
    }
  }
  n_own <- VALUE_SLOT + length(bound$inputs)
  list(
    bound = bound, arguments = arguments, held = held, words = integers[SEED_WORDS],
    forebears = if (length(integers) > n_own) slots[integers[-seq_len(n_own)]] else held
  )
}

# Set the scene for a call. It sees whatever its own steps have attached, set or assigned with `<<-`.
prepare_call <- function(request, afresh = TRUE) {
  if (afresh) start_from(request$bound$script)
  is_dirty <<- TRUE
  for (input in request$held) for (shot in input$snapshots) put_back(shot)
  if (afresh) for (step in request$forebears) {
    for (change in step$changes) list2env(change$values, change$env)
    if (!is.null(step$shift)) shift_by(step$shift)
  }
  start_generator(request$bound$script$kind, request$words)
}

make_call <- function(request, afresh = TRUE) {
  first_state <- prepare_call(request, afresh)
  arguments <- request$arguments
  if (isNamespaceLoaded("data.table")) arguments <- lapply(arguments, own_copy)
  in_call <<- TRUE
  value <- run_users(request$bound$call, arguments, request$bound$home)
  in_call <<- FALSE
  list(value = value, drew = !identical(GLOBAL$.Random.seed, first_state))
}

on_call <- function(integers, pieces) {
  request <- parse_call(integers, pieces)
  bound <- request$bound
  result <- make_call(request)
  if (has_loaded_packages() && result$drew) {  # A package may draw as it loads or attaches.
    take_news()
    result <- make_call(request)
  }
  # Code that puts a saved state in place of the generator's sets no seed, but ends the same way.
  if (bound$script$assigns_state && result$drew) note_seed(toString(GLOBAL$.Random.seed[2:6]))
  result$shift <- shift_from(bound$script)
  result$changes <- changes_in(bound$script)
  if (is.null(result$changes)) {
    is_dirty <<- !is.null(result$shift) || !identical(getwd(), bound$script$present_folder)
  } else {
    result$changed <- names_changed(result$changes, request$forebears)
    if (!bound$name %in% bound$script$examined) check_carried_state(request, result)
  }
  result$snapshots <- snapshots_of(result$value)
  slots[[integers[[VALUE_SLOT]]]] <<- result
  outputs <- if (!is.null(bound$outputs)) bound$outputs(bound, result)
  reply(if (length(names(seen))) take_news(), outputs$pieces, c(result$drew, outputs$numbers))
}

n_packages <- 0L

has_loaded_packages <- function() {
  count <- length(loadedNamespaces()) + utils::numhash(attachments)
  if (count == n_packages) return(FALSE)
  n_packages <<- count
  TRUE
}

# A cache or a count of calls does no harm when it is undone. Anything more is not what its author
# meant, whether it is undone or not.
check_carried_state <- function(request, first) {
  news <- take_news()
  form <- function(result) bytes_of(survey(result$value)$form)
  expected <- form(first)
  carried <- tryCatch(form(make_call(request, afresh = FALSE)), error = function(error) NULL)
  if (!identical(carried, expected) && identical(form(make_call(request)), expected)) {
    names <- unlist(lapply(first$changes, function(change) names(change$values)))
    what <- if (request$bound$name == REPLICATION) "Generate or Analyse" else request$bound$name
    refuse(
      "A call of ", what, " changes ", toString(names), " for its next call, which then gives ",
      "another value. Its results would depend on the order of the calls. Keep the variable ",
      "inside the function, or make it at the top of the script and leave it as it is."
    )
  }
  request$bound$script$examined <- c(request$bound$script$examined, request$bound$name)
  take_news()
  list2env(news, seen)
}

# Named numbers go as they are, with their names only when these change. All else is serialised.
method_outputs <- function(bound, result) {
  value <- result$value
  if (is.list(value) && !is.object(value) && all(vapply(value, is_one_number, NA))) {
    value <- vapply(value, as.double, 0)
  }
  if (!(is.numeric(value) || is.logical(value)) || is.object(value) || is.null(names(value))) {
    return(list(pieces = list(tryCatch(serialised(value), error = function(error) {
      seen$unfit <- conditionMessage(error)
      raw()
    }))))
  }
  if (!identical(names(value), bound$names)) seen$names <- bound$names <- names(value)
  list(numbers = value)
}

is_one_number <- function(x) (is.numeric(x) || is.logical(x)) && length(x) == 1L && !is.object(x)

held_value <- function(integers) {
  held <- slots[[integers[[1L]]]]
  for (shot in held$snapshots) put_back(shot)
  held$value
}

on_fetch <- function(integers, pieces) reply(NULL, list(serialised(held_value(integers))))

on_form <- function(integers, pieces) reply(NULL, list(bytes_of(survey(held_value(integers))$form)))

on_size <- function(integers, pieces) reply(numbers = utils::object.size(held_value(integers)))

# Save all that it takes to make a call in a console.
on_save <- function(integers, pieces) {
  request <- parse_call(integers, pieces[-1L])
  bound <- request$bound
  script <- bound$script
  state <- prepare_call(request)
  saved <- list2env(users_variables())
  list2env(as.list(bound$home, all.names = TRUE), saved)
  if (!is.null(bound$data)) try(saved$dat <- do.call(bound$data, request$arguments), silent = TRUE)
  list2env(request$arguments, saved)
  saved$.replay <- list(
    packages = rev(.packages()), options = script$options, state = state,
    home = bound$home
  )
  saved$again <- eval(envir = GLOBAL, bquote(function(debug = FALSE) {
    for (package in .replay$packages) library(package, character.only = TRUE)
    options(.replay$options)
    assign(".Random.seed", .replay$state, envir = globalenv())
    if (debug) debugonce(.replay$home[[.(bound$name)]])
    do.call(.replay$home[[.(bound$name)]], .(as.list(bound$call)[-1L]), envir = globalenv())
  }))
  attr(saved$again, "srcref") <- NULL
  save(list = names(saved), envir = saved, file = as_text(pieces[[1L]]))
  take_news()
  reply(list(names = as.character(c(names(request$arguments), if (length(bound$data)) "dat"))))
}
