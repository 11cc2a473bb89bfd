# What a value depends on, for its fingerprint: its own content, less comments and layout, and the
# global variables that its code can reach.

# Functions that find something by a name which the code may compute.
FINDS_FUNCTIONS <- c("do.call", "match.fun", "call", "getFunction", "exec")
FINDS_ANYTHING <- c(
  "get", "get0", "mget", "dynGet", "as.name", "as.symbol", "sym", "parse", "str2lang",
  "str2expression", "globalenv"
)
LOADS_PACKAGE <- c("library", "require", "requireNamespace", "loadNamespace")
MOST_TEXTS <- 1000L
OUTLINE_DIGITS <- 9L

# Gives an environment with the value's `form`, which is plain data, and with all that was found.
survey <- function(value) {
  found <- new.env()
  found$visited <- list()
  if (identical(value, globalenv())) found$finds_anything <- TRUE
  found$form <- form_of(value, found)
  found
}

add <- function(found, kind, names) found[[kind]] <- union(found[[kind]], names)

in_order <- function(names) sort(enc2utf8(as.character(names)), method = "radix")  # In any locale.

# The same in every version of R, as the header always says that 4.2.0 wrote it.
bytes_of <- function(form) {
  bytes <- serialize(form, NULL, version = 2L)
  bytes[7:10] <- as.raw(c(0L, 4L, 2L, 0L))
  bytes
}

# A form without the last digits of its fractions, in which two kinds of CPU may differ.
rounded <- function(form) {
  if (is.list(form)) return(lapply(form, rounded))
  if (!is.double(form)) return(form)
  fractions <- which(form != round(form))
  form[fractions] <- signif(form[fractions], OUTLINE_DIGITS)
  form
}

form_of <- function(value, found) {
  if (is.environment(value) && !isS4(value)) return(form_of_environment(value, found))
  extras <- attributes(value)
  extras <- extras[setdiff(names(extras), c("srcref", "srcfile", "wholeSrcref", ".Environment"))]
  content <- switch(typeof(value),
    closure = {
      form_of_code(call("function", formals(value), body(value)), environment(value), found)
    },
    language = ,
    symbol = form_of_code(`attributes<-`(value, NULL), attr(value, ".Environment"), found),
    list = ,
    pairlist = ,
    expression = lapply(`attributes<-`(as.list(unclass(value)), NULL), form_of, found),
    builtin = ,
    special = deparse(value),
    if (is.atomic(value)) form_of_vector(value, found) else typeof(value)
  )
  if (!length(extras)) return(content)
  list(content, lapply(extras[in_order(names(extras))], form_of, found))
}

form_of_vector <- function(value, found) {
  attributes(value) <- NULL
  if (!is.character(value)) return(value[seq_along(value)])  # A copy lacks R's internal flags.
  add(found, "texts", utils::head(unique(value), MOST_TEXTS))
  enc2utf8(value[seq_along(value)])
}

is_shared <- function(env) {
  identical(env, emptyenv()) || identical(env, topenv(env)) || inherits(env, "srcfile")
}

form_of_environment <- function(env, found) {
  if (is_shared(env)) return(environmentName(env))
  list(oldClass(env), form_of_variables(env, names(env), found))
}

form_of_variables <- function(env, names, found) {
  place <- Position(function(each) identical(each$env, env), found$visited)
  if (is.na(place)) found$visited[[place <- length(found$visited) + 1L]] <- list(env = env)
  new <- in_order(setdiff(names, found$visited[[place]]$names))
  found$visited[[place]]$names <- c(found$visited[[place]]$names, new)
  list(place, new, lapply(new, function(name) {
    if (bindingIsActive(name, env)) return(form_of(activeBindingFunction(name, env), found))
    value <- tryCatch(if (name == "...") eval(quote(list(...)), env) else get(name, env),
      error = function(error) NULL  # An argument that was not given.
    )
    form_of(value, found)
  }))
}

# Code, with those variables around it that it uses, short of the global ones.
form_of_code <- function(code, env, found) {
  if (identical(code, quote(expr = ))) return("")
  text <- deparse(code, 500L, control = c("keepInteger", "keepNA", "digits17", "showAttributes"))
  form <- list(enc2utf8(gsub("<pointer: [^>]*>", "<pointer>", text)))
  if (is.null(env)) env <- globalenv()
  if (!identical(env, globalenv()) && is_shared(env)) {
    add(found, "packages", environmentName(env))
    return(c(form, environmentName(env)))
  }
  own <- new.env()
  scan_code(code, character(), own)
  wanted <- c(own$variables, own$functions, words_in(own$texts))
  while (!is_shared(env)) {
    finds_any <- isTRUE(own$finds_anything) || isTRUE(own$finds_functions)
    present <- if (finds_any) names(env) else intersect(wanted, names(env))
    form <- c(form, list(form_of_variables(env, present, found)))
    for (kind in c("variables", "assigned")) own[[kind]] <- setdiff(own[[kind]], present)
    env <- parent.env(env)
  }
  if (identical(env, globalenv())) {
    for (kind in names(own)) add(found, kind, own[[kind]])
  }
  form
}

# The names that some texts may refer to: each as a whole, and the words of a formula or of code.
words_in <- function(texts) {
  texts <- as.character(texts)[!is.na(texts) & validUTF8(as.character(texts))]
  code <- texts[grepl("[~(]", texts)]
  unique(c(texts, unlist(regmatches(code, gregexpr("[[:alpha:].][[:alnum:]._]*", code)))))
}

# Note the names that code uses. Returns the `local` names, with those that it is sure to assign.
scan_code <- function(code, local, found) {
  if (is.symbol(code)) {
    name <- as.character(code)
    if (name == ".GlobalEnv") found$finds_anything <- TRUE
    if (nzchar(name) && (name == "..." || !name %in% local)) add(found, "variables", name)
  } else if (is.character(code)) {
    add(found, "texts", code)
  } else if (is.call(code)) {
    return(scan_call(code, local, found))
  }
  local
}

scan_call <- function(code, local, found) {
  parts <- as.list(code)[-1L]
  scan_each <- function(codes, local) lapply(codes, scan_code, local, found)
  head <- code[[1L]]
  if (is.call(head)) {
    scan_code(head, local, found)
    head <- if (identical(head[[1L]], quote(`::`))) head[[3L]] else ""
  }
  head <- if (is.symbol(head) || is.character(head)) as.character(head) else ""
  if (nzchar(head)) add(found, "functions", head)
  switch(head,
    "{" = for (part in parts) local <- scan_code(part, local, found),
    "function" = scan_each(c(as.list(parts[[1L]]), parts[2L]), c(local, names(parts[[1L]]))),
    "for" = scan_each(parts[-1L], c(local, as.character(parts[[1L]]))),
    "if" = if (length(parts) == 3L) {
      local <- do.call(intersect, unname(scan_each(parts, local)[-1L]))
    } else {
      scan_each(parts, local)
    },
    "<-" = ,
    "=" = local <- scan_assignment(parts[[1L]], scan_code(parts[[2L]], local, found), found),
    "<<-" = {
      add(found, "assigned", setdiff(utils::head(all.vars(parts[[1L]]), 1L), local))
      scan_each(parts, character())
    },
    "::" = ,
    ":::" = add(found, "packages", as.character(parts[[1L]])),
    "$" = ,
    "@" = {
      scan_code(parts[[1L]], local, found)
      if (identical(parts[[2L]], quote(.Random.seed))) add(found, "variables", ".Random.seed")
      if (identical(parts[[1L]], quote(condition))) add(found, "columns", deparse(parts[[2L]]))
    },
    {
      scan_lookup(head, parts, local, found)
      scan_each(parts, local)
    }
  )
  local
}

scan_assignment <- function(target, local, found) {
  if (!is.call(target)) return(c(local, as.character(target)))
  add(found, "functions", paste0(grep("^[[:alpha:].]", all.names(target), value = TRUE), "<-"))
  scan_code(target, local, found)
}

scan_lookup <- function(head, parts, local, found) {
  first <- if (length(parts) && !identical(parts[[1L]], quote(expr = ))) parts[[1L]]
  is_name <- is.symbol(first) && !as.character(first) %in% local
  if (head %in% LOADS_PACKAGE && (is_name || is.character(first))) {
    add(found, "packages", paste(first))
  }
  if (head == "options") add(found, "options", names(parts))
  if (is.character(first)) return()
  if (head %in% FINDS_ANYTHING) found$finds_anything <- TRUE
  is_function <- (is_name && exists(paste(first), globalenv(), mode = "function")) ||
    (is.call(first) && deparse(first[[1L]])[[1L]] %in% c("function", "::"))
  if (head %in% FINDS_FUNCTIONS && !is_function) found$finds_functions <- TRUE
}

# The globals, a named list, that a surveyed value may use.
globals_used <- function(found, globals, methods) {
  functions <- names(Filter(is.function, globals))
  if (isTRUE(found$finds_anything)) return(names(globals))
  words <- c(found$variables, words_in(found$texts))
  dispatched <- names(methods)[methods %in% c(words, found$functions)]
  called <- if (isTRUE(found$finds_functions)) functions else intersect(functions, found$functions)
  unique(c(intersect(names(globals), words), called, dispatched))
}

# The generic of each global function that is named like an S3 method.
s3_generics <- function(globals) {
  generics <- character()
  for (name in grep(".", names(Filter(is.function, globals)), fixed = TRUE, value = TRUE)) {
    dots <- gregexpr(".", name, fixed = TRUE)[[1L]]
    known <- Filter(is_generic, substring(name, 1L, dots[dots > 1L] - 1L)[dots > 1L])
    if (length(known)) generics[[name]] <- known[[length(known)]]
  }
  generics
}

is_generic <- function(name) {
  if (name %in% c("Ops", "Math", "Summary", "cbind", "rbind", "unlist", "as.vector")) return(TRUE)
  if (is.na(name) || !nzchar(name)) return(FALSE)
  homes <- c(globalenv(), lapply(loadedNamespaces(), asNamespace))
  for (each in lapply(homes, get0, x = name, mode = "function")) {
    if (is.primitive(each) || isS4(each)) return(TRUE)
    if (!is.null(each) && "UseMethod" %in% all.names(body(each))) return(TRUE)
  }
  FALSE
}
