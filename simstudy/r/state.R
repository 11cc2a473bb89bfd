# Every call starts from the state that its script left, whatever was called before it.
#
# R copies a value when a function changes it, except for an environment and a data.table. So a
# snapshot of each environment is all that it takes to notice a change, and to undo it.

GLOBAL <- globalenv()
current <- NULL  # The script whose variables are the global ones.
is_dirty <- FALSE

snapshot <- function(env) {
  names <- names(env)
  size <- length(names)
  names <- setdiff(names[!vapply(names, bindingIsActive, NA, env)], c(".Random.seed", "..."))
  values <- lapply(mget(names, env), own_copy)
  list(env = env, size = size, all = names(env), names = names, values = values)
}

is_as_it_was <- function(shot) {
  length(names(shot$env)) == shot$size &&
    identical(mget(shot$names, shot$env, ifnotfound = list(NULL)), shot$values)
}

put_back <- function(shot) {
  if (is_as_it_was(shot)) return()
  rm(list = setdiff(names(shot$env), shot$all), envir = shot$env)
  now <- mget(shot$names, shot$env, ifnotfound = list(NULL))
  lost <- union(names(changed(shot$values, now)), setdiff(shot$names, names(shot$env)))
  list2env(lapply(shot$values[lost], own_copy), shot$env)
}

own_copy <- function(value) {
  if (typeof(value) == "list" && isNamespaceLoaded("data.table") && holds_table(value)) {
    return(data.table::copy(value))
  }
  value
}

holds_table <- function(value) {
  typeof(value) == "list" &&
    (inherits(value, "data.table") || any(vapply(unclass(value), holds_table, NA)))
}

# The environments and the pointers inside a value. Only `serialize` can list them.
references_in <- function(value) {
  found <- utils::hashtab("address")
  serialize(value, NULL, xdr = FALSE, refhook = function(each) {
    if (inherits(each, "srcfile")) return("")
    utils::sethash(found, each, TRUE)
    NULL
  })
  references <- list()
  utils::maphash(found, function(each, flag) references[[length(references) + 1L]] <<- each)
  references
}

# A vector, or a bare list or data frame of vectors. It may be large, and is not worth searching.
is_plain_data <- function(value) {
  if (is.atomic(value)) return(!is.object(value))
  is.list(value) && all(names(attributes(value)) %in% c("names", "class", "row.names")) &&
    all(vapply(unclass(value), is.atomic, NA))
}

snapshots_of <- function(value) {
  if (is_plain_data(value)) return(NULL)
  shots <- lapply(Filter(is.environment, references_in(value)), function(env) {
    # A function's frame may hold an argument that was never evaluated, and cannot be.
    tryCatch(suppressWarnings(snapshot(env)), error = function(error) NULL)
  })
  Filter(length, shots)
}

# Part of such an object is in compiled code, as with memoise. To undo the rest would corrupt it.
holds_pointer <- function(shot) "externalptr" %in% vapply(shot$values, typeof, "")

refuse <- function(...) {
  seen$refused <- TRUE
  stop(..., call. = FALSE)
}

on_load <- function(integers, pieces) {
  script <- list2env(suppressWarnings(unserialize(pieces[[1L]])))
  if (length(script$libraries)) .libPaths(c(script$libraries, .libPaths()))
  check_versions(script$versions)
  if (!is.null(current)) restore_surroundings(current)
  current <<- NULL
  set_path(FIRST_PATH)  # Without another script's packages.
  suppressPackageStartupMessages({
    for (package in rev(script$attached)) library(package, character.only = TRUE)
    for (package in script$packages) loadNamespace(package)
  })
  script$path <- rebuild_path(script$places)
  if (length(script$compiling)) compile_again(script)
  for (each in script$registered) do.call(registerS3method, c(each, envir = GLOBAL))
  values <- c(script$globals, attached_values(script$places), script$simulation)
  script$snapshots <- do.call(c, lapply(seq_along(values), function(k) {
    shots <- snapshots_of(values[[k]])
    if (!any(vapply(shots, holds_pointer, NA))) lapply(shots, c, owner = names(values)[[k]])
  }))
  slots[[integers[[1L]]]] <<- script
  enter(script)
  if (any(startsWith(as.character(names(script$globals)), ".__"))) methods::cacheMetaData(GLOBAL)
  compiler::enableJIT(JIT_LEVEL)
  take_news()
  reply()
}

check_versions <- function(versions) {
  release <- function(version) sub("[.][0-9]+$", "", version)
  for (name in names(versions)) {
    found <- if (name == "R" || is_installed(name)) version_of(name) else "none"
    wanted <- versions[[name]]
    agrees <- if (name == "R") release(found) == release(wanted) else found == wanted
    if (!agrees) {
      has <- if (found == "none") paste("no", name) else paste(name, found)
      refuse(
        "The R on ", Sys.info()[["nodename"]], " has ", has, ", but this run uses ", name, " ",
        wanted, ". Install the same R and packages for the workers as where the run is started."
      )
    }
  }
}

compile_again <- function(script) {
  enter(script)
  for (line in script$compiling) run_users(line)
  for (name in names(script$globals)) {
    kinds <- vapply(references_in(script$globals[[name]]), typeof, "")
    if ("externalptr" %in% kinds) script$globals[[name]] <- GLOBAL[[name]]
  }
}

# Make a script's variables the global ones, with its options and its surroundings.
enter <- function(script) {
  rm(list = names(GLOBAL), envir = GLOBAL)
  list2env(lapply(script$globals, own_copy), GLOBAL)
  GLOBAL$.Random.seed <- 0L
  script$global_snapshot <- snapshot(GLOBAL)
  lapply(script$snapshots, put_back)

  if (!is.null(current)) restore_options()
  options(overridden)
  overridden <<- if (length(script$options)) options(script$options) else list()
  usual_options <<- present_options()
  current <<- script
  is_shifted <<- TRUE
  restore_surroundings(script)
  if (dir.exists(script$folder)) setwd(script$folder)
  script$present_folder <- getwd()
  is_dirty <<- FALSE
}

overridden <- list()  # The options as they were before the present script set them.

start_from <- function(script) {
  if (!identical(current, script)) return(enter(script))
  if (is_dirty) {
    put_back(script$global_snapshot)
    lapply(script$snapshots, put_back)
    restore_surroundings(script)
    setwd(script$present_folder)
    is_dirty <<- FALSE
  }
}

# What has changed in a script's variables: for each environment, their new values.
changes_in <- function(script) {
  changes <- if (!is_as_it_was(script$global_snapshot)) list(script$global_snapshot)
  for (shot in script$snapshots) if (!is_as_it_was(shot)) changes <- c(changes, list(shot))
  if (is.null(changes)) return(NULL)
  lapply(changes, function(shot) {
    values <- changed(snapshot(shot$env)$values, shot$values)
    list(env = shot$env, owner = shot$owner, values = values)
  })
}

# The script's variables that a call has changed, or changed within, beyond what its steps did.
names_changed <- function(changes, forebears) {
  inherited <- do.call(c, lapply(forebears, function(step) step$changes))
  in_order(unique(unlist(lapply(changes, function(change) {
    before <- Find(function(each) identical(each$env, change$env), inherited, right = TRUE)
    names <- names(changed(change$values, before$values))
    if (length(names) && length(change$owner)) change$owner else names
  }))))
}

# Start R's generator from 624 random integers. `set.seed` takes only one, and among 100,000
# replications some would then be the same.
start_generator <- function(kind, words) {
  if (kind %% 10000L == 403L) return(GLOBAL$.Random.seed <- c(kind, 624L, words))
  GLOBAL$.Random.seed <- kind
  words <- abs(words[!is.na(words)])
  suppressWarnings(.Internal(set.seed(words[[1L]], NULL, NULL, NULL)))
  if (kind %% 100L == 7L) GLOBAL$.Random.seed[-1L] <- words[1:6]  # L'Ecuyer's.
  GLOBAL$.Random.seed
}
