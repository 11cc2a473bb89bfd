# Run a script once, and describe what it leaves behind. Workers get that as an image, so they all
# start from the same values, and need neither the script's files nor its side effects.

FIRST_SEED <- 1L  # For draws at the top of a script that sets none.
SHOWN_ONLY <- c("print", "plot", "toString")  # Generics that no result goes through unasked.
PERSONAL_OPTIONS <- c("error", "device", "keep.source", "echo", "width", "repos", "warn.conflicts")
CLOCKS <- c("Sys.time", "proc.time", "system.time", "toc")
BASE_PACKAGES <- c(
  "base", "compiler", "datasets", "graphics", "grDevices", "grid", "methods", "parallel",
  "splines", "stats", "stats4", "tcltk", "tools", "utils"
)

on_read <- function(integers, pieces) {
  code <- parse_script(as_text(pieces[[1L]]), as_text(pieces[[2L]]))
  move_to_its_files(code, dirname(as_text(pieces[[1L]])))
  is_simdesign <- integers[[1L]] == 1L
  if (is_simdesign) intercept_simdesign()
  script <- run_script(code)
  simulation <- if (is_simdesign) describe_simulation(script, code)
  describe_script(script, simulation, assignments_in(code))
}

parse_script <- function(path, text) {
  lines <- strsplit(text, "\n", fixed = TRUE)[[1L]]
  parse(text = lines, srcfile = srcfilecopy(basename(path), lines), keep.source = TRUE)
}

# A script works in the present folder, as under Rscript, unless it names a file only beside it.
move_to_its_files <- function(code, folder) {
  found <- new.env()
  lapply(code, scan_code, character(), found)
  names <- grep("[.][[:alnum:]]+$", found$texts[nchar(found$texts, "bytes") < 200L], value = TRUE)
  if (any(file.exists(file.path(folder, names)) & !file.exists(names))) setwd(folder)
}

run_script <- function(code) {
  script <- new.env()
  watch_settings(script)
  before <- list(options = options(), variables = Sys.getenv(), libraries = .libPaths())
  set.seed(FIRST_SEED)
  take_news()
  compiler::enableJIT(JIT_LEVEL)
  script$call <- withRestarts(run_lines(code, script), reached_simulation = identity)
  compiler::enableJIT(0L)
  news <- take_news()
  script$files <- setdiff(c(script$files, news$read), c(script$written, news$written))
  script$seed <- utils::tail(c(script$seed, news$seeds), 1L)
  script$kind <- get0(".Random.seed", globalenv(), ifnotfound = 10403L)[[1L]]

  names <- in_order(setdiff(script$option_names, PERSONAL_OPTIONS))
  script$options <- changed(sapply(names, getOption, simplify = FALSE), before$options)
  script$variables <- changed(as.list(Sys.getenv())[script$variable_names], before$variables)
  script$libraries <- setdiff(.libPaths(), before$libraries)
  script$globals <- users_variables()
  script
}

changed <- function(now, before) {
  before <- as.list(before)
  now[!vapply(names(now), function(name) identical(now[[name]], before[[name]]), NA)]
}

run_lines <- function(code, script) {
  for (k in seq_along(code)) {
    script$place <- k
    seen$line <- attr(code, "srcref")[[k]][[1L]]
    libraries <- own_libraries()
    run_users(code[[k]])
    news <- take_news()
    script$files <- union(script$files, setdiff(news$read, script$written))
    script$written <- c(script$written, news$written, news$appended)
    script$seed <- c(script$seed, news$seeds)
    # Compiled code cannot be part of an image. So each worker runs again the line that loaded it.
    if (length(setdiff(own_libraries(), libraries))) {
      script$compiling <- c(script$compiling, code[[k]])
      script$compiled_files <- c(script$compiled_files, news$read)
    }
  }
  NULL
}

own_libraries <- function() {
  paths <- vapply(getLoadedDLLs(), function(each) each[["path"]], "")
  paths[!grepl("[/\\\\](libs|modules)[/\\\\]", paths)]
}

# Note the options, environment variables and S3 methods that the script itself sets.
watch_settings <- function(script) {
  remember <- function(kind, value) {
    if (length(value) && !is_loading_package()) script[[kind]] <- c(script[[kind]], value)
  }
  given_names <- function(...) c(...names(), if (...length() && is.list(..1)) names(..1))
  hook("options", bquote(.(remember)("option_names", setdiff(.(given_names)(...), ""))))
  hook("Sys.setenv", bquote(.(remember)("variable_names", ...names())))
  hook("registerS3method", bquote(.(remember)("registered", list(list(
    genname, class, if (is.character(method)) get(method, envir) else method
  )))))
}

# The global variables, and beneath them whatever the script has attached.
users_variables <- function() {
  values <- c(as.list(globalenv(), all.names = TRUE), attached_values(describe_path()))
  values <- values[!duplicated(names(values)) & names(values) != ".Random.seed"]
  if (length(values)) values[in_order(names(values))] else list()
}

is_installed <- function(package) nzchar(system.file(package = package))

version_of <- function(package) {
  if (package == "R") paste(getRversion()) else utils::packageDescription(package)$Version
}

# The attached package in which each name is found.
providers <- function(names) {
  found <- character()
  for (place in rev(grep("^package:", search(), value = TRUE))) {
    found[intersect(names, names(as.environment(place)))] <- sub("package:", "", place)
  }
  found[in_order(names(found))]
}

# The text of each statement that assigns a variable, or a part of it, by the variable's name.
assignments_in <- function(code) {
  is_assignment <- function(each) inherits(each, c("<-", "="))
  statements <- Filter(is_assignment, as.list(code))
  targets <- vapply(statements, function(each) c(all.vars(each[[2L]]), "")[[1L]], "")
  split(lapply(statements, deparse, 500L, control = "digits17"), targets)
}

gathered <- function(surveys, kinds) {
  of_kind <- function(kind) lapply(surveys, function(each) each[[kind]])
  unique(unlist(lapply(kinds, of_kind)))
}

describe_script <- function(script, simulation, assignments) {
  globals <- script$globals
  generics <- s3_generics(globals)
  surroundings <- list(
    "the script's options" = c(script$options, script$variables),
    "the kind of generator" = script$kind,
    "the registered methods" = script$registered,
    "the compiled code" = script$compiling
  )
  surveys <- lapply(c(globals, surroundings, simulation$parts), survey)

  if (!is.null(simulation)) {
    simulation$image$option_names <- gathered(surveys, "options")
    simulation$news$assigned <- assigned_by_replications(surveys)
  }
  named <- c(.packages(), gathered(surveys, "packages"))
  packages <- as.character(Filter(is_installed, unique(named)))
  versions <- sapply(c("R", sort(setdiff(packages, BASE_PACKAGES))), version_of, simplify = FALSE)
  homes <- providers(setdiff(gathered(surveys, c("variables", "functions")), names(globals)))
  image <- list(
    globals = globals[names(globals) %in% names(globalenv())], places = describe_path(),
    options = script$options, variables = script$variables, kind = script$kind,
    registered = script$registered, compiling = script$compiling, libraries = script$libraries,
    attached = .packages(), packages = packages, versions = versions,
    folder = getwd(), collation = Sys.getlocale("LC_COLLATE"), simulation = simulation$image,
    assigns_state = ".Random.seed" %in% gathered(surveys, c("variables", "texts"))
  )

  # Packages may dispatch to these without any of the user's code naming them.
  unasked <- names(generics)[!generics %in% c(names(globals), SHOWN_ONLY)]
  always <- c(names(surroundings), unasked, grep("^[.]__[CT]__", names(globals), value = TRUE))
  findable <- globals[setdiff(names(globals), simulation$not_found_by_name)]
  uses <- lapply(surveys, function(found) {
    named <- intersect(names(globals), c(found$variables, found$functions))
    as.character(union(globals_used(found, findable, generics), setdiff(named, names(findable))))
  })
  forms <- lapply(surveys, function(found) {
    own <- homes[names(homes) %in% c(found$variables, found$functions) & !homes %in% BASE_PACKAGES]
    list(found$form, paste(names(own), own))
  })
  # What the user typed is exact even in outline: a tiny edit is an edit all the same.
  outlines <- lapply(names(forms), function(name) list(rounded(forms[[name]]), assignments[[name]]))
  reply(
    list(
      timed = names(surveys)[vapply(surveys, function(found) any(CLOCKS %in% found$functions), NA)],
      uses = uses, always = always, versions = versions, files = as.character(script$files),
      compiled_files = as.character(script$compiled_files), simulation = simulation$news,
      functions = lapply(Filter(is.function, globals), describe_parameters)
    ),
    c(list(serialize(image, NULL)), lapply(c(unname(forms), outlines), bytes_of))
  )
}

# For each parameter: its name, the kind of its default, and any plain values that this holds.
describe_parameters <- function(fun) {
  defaults <- formals(args(fun))
  lapply(names(defaults), function(name) {
    if (identical(defaults[[name]], quote(expr = ))) return(list(name, "none", NULL))
    default <- defaults[[name]]
    is_plain <- all(all.names(default) %in% c("c", "-", "(", "/", ":")) ||
      identical(default, quote(T)) || identical(default, quote(F))
    value <- if (is_plain) eval(default, baseenv())
    kind <- if (is.integer(value)) "double" else typeof(value)
    is_plain <- is_plain && kind %in% c("NULL", "logical", "double", "character")
    # Several texts are most often the choices of match.arg, and no value.
    if (!is_plain || anyNA(value) || !is.null(names(value)) ||
      (is.character(value) && length(value) > 1L)) {
      return(list(name, "computed", NULL))
    }
    list(name, kind, if (is.numeric(value)) sprintf("%.17g", as.double(value)) else value)
  })
}
