# What surrounds a call: the search path, the options, the environment variables and the order of
# texts. A call may change these for itself and for the functions that read its value, but no others.

usual_options <- NULL
first_variables <- character()  # Each that any code has set, as it was before.
is_shifted <- FALSE  # Whether any but the options may have changed. Looking would slow each call.

watch_surroundings <- function() {
  shift <- function() is_shifted <<- TRUE
  shift_variables <- function(names) {
    if (is.null(current) || is_loading_package()) return()
    new <- setdiff(names, names(first_variables))
    if (length(new)) first_variables <<- c(first_variables, Sys.getenv(new, NA, names = TRUE))
    shift()
  }
  for (name in c("attach", "detach", "Sys.setlocale")) hook(name, as.call(list(shift)))
  hook("Sys.setenv", bquote(.(shift_variables)(...names())))
  hook("Sys.unsetenv", bquote(.(shift_variables)(x)))
  package <- quote(if (!missing(package)) if (character.only) package else substitute(package))
  wrap("library", attach_quickly, package)
  wrap("require", attach_quickly, package)
  wrap("loadNamespace", keep_its_options)
}

# A package is loaded only once, so the options that it adds must stay.
keep_its_options <- function(loading, call) {
  before <- names(.Options)
  on.exit({
    added <- setdiff(names(.Options), c(before, names(usual_options)))
    usual_options <<- c(usual_options, as.list(.Options)[added])
  })
  loading
}

set_variables <- function(values) {
  Sys.unsetenv(as.character(names(values)[is.na(values)]))
  if (!all(is.na(values))) do.call(Sys.setenv, as.list(values[!is.na(values)]))
}

# A copy of R's own list, in the form that is quickest to compare with it.
present_options <- function() as.pairlist(as.list(.Options))

restore_options <- function() {
  now <- as.list(.Options)
  added <- sapply(setdiff(names(now), names(usual_options)), function(name) NULL, simplify = FALSE)
  options(c(changed(as.list(usual_options), now), added))
}

restore_surroundings <- function(script) {
  if (is_shifted) {
    set_path(script$path)
    if (length(first_variables)) set_variables(first_variables)
    if (length(script$variables)) set_variables(unlist(script$variables))
    if (Sys.getlocale("LC_COLLATE") != script$collation) set_collation(script$collation)
    is_shifted <<- FALSE
  }
  if (!identical(.Options, usual_options)) {
    restore_options()
    usual_options <<- present_options()
  }
}

set_collation <- function(collation) {
  if (nzchar(suppressWarnings(Sys.setlocale("LC_COLLATE", collation)))) return()
  refuse(
    "The R on ", Sys.info()[["nodename"]], " lacks the locale ", collation, ", so it would put a ",
    "factor's levels in another order. Start the run with LC_COLLATE=C."
  )
}

# How the surroundings now differ from the script's.
shift_from <- function(script) {
  if (!is_shifted && identical(.Options, usual_options)) return(NULL)
  list(
    added = added_to(script$path),
    options = changed(as.list(.Options), usual_options),
    variables = shifted_variables(script),
    collation = setdiff(Sys.getlocale("LC_COLLATE"), script$collation)
  )
}

shifted_variables <- function(script) {
  if (!length(first_variables)) return(NULL)
  now <- as.list(Sys.getenv(names(first_variables), NA, names = TRUE))
  unlist(changed(now, c(script$variables, first_variables)))
}

shift_by <- function(shift) {
  is_shifted <<- TRUE
  is_new <- !vapply(shift$added$places, is_on, NA, search_path())
  put_on_path(shift$added$places[is_new], shift$added$positions[is_new])
  if (length(shift$options)) options(shift$options)
  if (length(shift$variables)) set_variables(shift$variables)
  if (length(shift$collation)) set_collation(shift$collation)
}
