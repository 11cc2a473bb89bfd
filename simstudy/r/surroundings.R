# What surrounds a call: the search path, the options, the environment variables and the order of
# texts. A call may change these for itself and for the functions that read its value, but no others.

usual_options <- NULL
first_variables <- character()  # Each that any code has set, as it was before.
is_shifted <- FALSE  # Whether any but the options may have changed. Looking would slow each call.
attachments <- utils::hashtab()  # What each call of `library` has done.
n_attachments <- 0L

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

# A package is loaded only once, so the options that it adds must stay.
keep_its_options <- function(loading, call) {
  before <- names(.Options)
  on.exit({
    added <- setdiff(names(.Options), c(before, names(usual_options)))
    usual_options <<- c(usual_options, as.list(.Options)[added])
  })
  loading
}

# Attaching a package can take longer than a replication. So R does it once, and from then on its
# effect is repeated.
attach_quickly <- function(attaching, call, package) {
  if (is.null(current) || length(package) != 1L) return(attaching)
  place <- paste0("package:", package)
  if (place %in% search()) return(attaching)
  key <- list(place, call, search())
  if (!is.null(known <- attachments[[key]])) {
    shift_by(known)
    return(invisible(TRUE))
  }
  before <- list(path = search_path(), options = options())
  on.exit(if (place %in% search()) {
    n_attachments <<- n_attachments + 1L
    attachments[[key]] <- list(
      added = added_to(before$path), options = changed(options(), before$options)
    )
  })
  attaching
}

# The places of the search path, after the global one. A copy stands for its original.
search_path <- function() {
  places <- lapply(seq_along(search())[-1L], function(position) {
    place <- pos.to.env(position)
    if (is.null(attr(place, "original"))) place else attr(place, "original")
  })
  structure(places, names = search()[-1L])
}

FIRST_PATH <- search_path()

is_on <- function(place, path) any(vapply(path, identical, NA, place))

# The places that an earlier path lacked, and their positions.
added_to <- function(path) {
  now <- search_path()
  is_new <- !vapply(now, is_on, NA, path)
  list(places = now[is_new], positions = which(is_new) + 1L)
}

# Unlike `attach`, this runs no hooks and leaves S4's tables alone.
put_on_path <- function(places, positions = seq_along(places) + 1L) {
  for (k in seq_along(places)) {
    place <- places[[k]]
    copy <- .Internal(attach(place, min(positions[[k]], length(search())), names(places)[[k]]))
    attributes(copy) <- c(attributes(place), list(original = place))
    if (environmentIsLocked(place)) lockEnvironment(copy, bindings = TRUE)
  }
}

set_path <- function(path) {
  while (!identical(now <- search_path(), utils::tail(path, length(now)))) .Internal(detach(2L))
  put_on_path(path[seq_len(length(path) - length(now))])
}

# The search path as a worker is sent it: the names of each package, and the values of all else.
describe_path <- function() {
  path <- search_path()
  path <- path[!grepl("^(package:base$|Autoloads$|tools:)", names(path))]
  is_package <- startsWith(names(path), "package:")
  path[is_package] <- lapply(path[is_package], names)
  path[!is_package] <- lapply(path[!is_package], as.list, all.names = TRUE)
  path
}

attached_values <- function(described) do.call(c, unname(Filter(is.list, described)))

# `library` may have been told to leave out some of a package's names.
rebuild_path <- function(described) {
  places <- Map(names(described), described, f = function(name, content) {
    place <- new.env()
    if (is.list(content)) {
      list2env(content, place)
    } else {
      whole <- as.environment(name)
      if (setequal(content, names(whole))) return(search_path()[[name]])
      list2env(mget(intersect(content, names(whole)), whole), place)
      attr(place, "path") <- attr(whole, "path")
    }
    lockEnvironment(place, bindings = TRUE)  # A change would reach later calls.
    `attr<-`(place, "name", name)
  })
  c(places, utils::tail(FIRST_PATH, 2L))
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
