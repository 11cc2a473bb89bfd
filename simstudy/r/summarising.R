# The store holds numbers, and Analyse may return any list. So a result is stored as its numbers
# and its layout, which is all the rest; and it is put together again for Summarise.

MOST_NAMED_OUTPUTS <- 1000L
N_RESAMPLES <- 200L
FEWEST_RESAMPLES <- 10L  # If Summarise fails in as many of the first, no more are tried.

is_numbers <- function(value) is.numeric(value) || is.logical(value)

over_numbers <- function(value, change) {
  if (is.list(value)) {
    rapply(value, function(leaf) if (is_numbers(leaf)) change(leaf) else leaf, how = "replace")
  } else {
    change(value)
  }
}

# The numbers of a result; and its layout, which has zero in their places but keeps NA and NaN.
taken_apart <- function(value) {
  if (is.double(value) && !is.object(value) && !anyNA(value)) {  # The usual case, made quick.
    layout <- value
    layout[] <- 0
    return(list(numbers = value, layout = layout))
  }
  numbers <- NULL
  layout <- over_numbers(value, function(leaf) {
    numbers <<- c(numbers, as.double(unclass(leaf)))
    with_numbers(leaf, vector(typeof(leaf), length(leaf)))
  })
  list(numbers = numbers, layout = layout)
}

put_together <- function(layout, numbers) {
  n_used <- 0L
  over_numbers(layout, function(leaf) {
    own <- numbers[n_used + seq_along(leaf)]
    n_used <<- n_used + length(leaf)
    with_numbers(leaf, as.vector(own, typeof(leaf)))
  })
}

with_numbers <- function(leaf, numbers) {
  if (anyNA(leaf)) numbers[is.na(leaf)] <- unclass(leaf)[is.na(leaf)]
  attributes(numbers) <- attributes(leaf)
  numbers
}

# A value's numbers, named as by `unlist`; but those of a table by their rows and columns.
named_numbers <- function(value) {
  if (is.data.frame(value) && nrow(value) > 1L && .row_names_info(value) > 0L) {
    value <- lapply(value, function(x) if (is.vector(x)) `names<-`(x, rownames(value)) else x)
  }
  if (is.list(value) && !inherits(value, "numeric_version")) {
    return(unlist(lapply(unclass(value), named_numbers)))
  }
  if (!is_numbers(value)) return(NULL)
  labels <- names(value)
  if (length(dim(value)) > 1L && length(unlist(dimnames(value))) && length(value)) {
    along <- function(own, n) if (is.null(own) && n > 1L) seq_len(n) else own
    axes <- Map(along, dimnames(value), dim(value))
    labels <- do.call(paste, c(unname(expand.grid(Filter(length, axes))), sep = "."))
  }
  structure(as.double(unclass(value)), names = labels)
}

distinct_names <- function(numbers, taken = NULL) {
  names <- if (is.null(names(numbers))) character(length(numbers)) else names(numbers)
  blank <- which(is.na(names) | !nzchar(names))
  names[blank] <- if (length(numbers) == 1L) "value" else paste0("value", blank)
  utils::tail(make.unique(c(taken, names)), length(names))
}

# With none, the numbers are too many to name, and are the one output "values".
output_names <- function(layout) {
  numbers <- named_numbers(layout)
  if (length(numbers) > MOST_NAMED_OUTPUTS) return(character())
  distinct_names(numbers, taken = c("layout", "values"))
}

analysis_outputs <- function(bound, result) {
  value <- result$value
  if (!is.list(value)) check_vector(value, bound$script$simulation$control)
  parts <- taken_apart(value)
  if (length(result$changed) || length(result$shift)) {
    attr(parts$layout, LEFT) <- left_by(result, bound$script)
  }
  if (identical(parts$layout, bound$layout)) return(list(numbers = parts$numbers))
  seen$names <- output_names(parts$layout)
  bound$layout <- parts$layout
  list(numbers = parts$numbers, pieces = list(bytes_of(parts$layout)))
}

check_vector <- function(value, control) {
  if (!is_numbers(value)) stop("Analyse must return numbers, a list or a data frame.")
  if (!anyNA(value)) return()
  barred <- (is.nan(value) & !control$allow_nan) | (is.na(value) & !control$allow_na)
  if (any(barred)) {
    stop(
      "Analyse returned NA or NaN for ", toString(utils::head(distinct_names(value)[barred], 5L)),
      ". To keep such results, set allow_na and allow_nan in the `control` of runSimulation."
    )
  }
}

# A function that gives Summarise's `results` for any choice of the replications.
results_of <- function(numbers, layouts, layout_of_row) {
  places <- lapply(layouts, function(layout) {
    names <- output_names(layout)
    if (length(names)) match(names, colnames(numbers)) else which(colnames(numbers) == "values")
  })
  first <- layouts[[1L]]
  if (length(layouts) == 1L && is.vector(first, "double") && !anyNA(first)) {
    table <- numbers[, places[[1L]][seq_along(first)], drop = FALSE]
    colnames(table) <- names(first)
    return(rows_of(as.data.frame(table), first))
  }
  each <- lapply(seq_along(layout_of_row), function(k) {
    put_together(layouts[[layout_of_row[[k]]]], unname(numbers[k, places[[layout_of_row[[k]]]]]))
  })
  if (is.list(first) && !(is.data.frame(first) && nrow(first) == 1L)) {
    return(function(chosen) each[chosen])
  }
  sizes <- vapply(each, function(x) if (length(dim(x)) == 2L) nrow(x) else 1L, 0L)
  rows <- rows_of(as.data.frame(do.call(rbind, aligned(each))), first)
  ends <- cumsum(sizes)
  function(chosen) rows(sequence(sizes[chosen], from = ends[chosen] - sizes[chosen] + 1L))
}

# `rbind` goes by position, as SimDesign does. That is right for c(best = x[which.max(x)]), whose
# name varies; but not if the same names come in another order, or some are left out.
aligned <- function(vectors) {
  names <- unique(lapply(vectors, names))
  if (length(names) == 1L || is.list(vectors[[1L]]) || !all(lengths(names))) return(vectors)
  every <- unique(unlist(names))
  if (length(unique(lengths(names))) == 1L && !all(every %in% names[[1L]])) {
    note("lined_up", "position, under the first replication's names, as in SimDesign")
    return(vectors)
  }
  note("lined_up", "name, where SimDesign would go by position")
  lapply(vectors, function(each) structure(each[every], names = every))
}

rows_of <- function(frame, first) {
  if (ncol(frame) == 1L && is.null(names(first))) return(function(rows) frame[[1L]][rows])
  if (!all(vapply(frame, function(column) is.null(dim(column)), NA))) {
    return(function(rows) `rownames<-`(frame[rows, , drop = FALSE], NULL))
  }
  columns <- as.list(frame)
  extras <- list(names = names(frame), class = "data.frame")
  function(rows) {
    `attributes<-`(lapply(columns, `[`, rows), c(extras, list(row.names = c(NA, -length(rows)))))
  }
}

# The integers are a seed, the slots of the script and of what `prepare` gave, the design's row, the
# number of columns, and whether to go on from what the last condition's call left, with no SEs.
# The pieces are the numbers, each row's layout, and names and layouts.
on_summarise <- function(integers, pieces) {
  words <- integers[SEED_WORDS]
  integers <- integers[-SEED_WORDS]
  script <- slots[[integers[[1L]]]]
  n <- length(pieces[[2L]]) / 4L
  columns <- seq_len(integers[[4L]])
  numbers <- matrix(readBin(pieces[[1L]], "double", n * length(columns)), n)
  colnames(numbers) <- vapply(pieces[2L + columns], as_text, "")
  layouts <- lapply(pieces[-c(1:2, 2L + columns)], unserialize)
  left <- lapply(layouts, attr, LEFT)
  layouts <- lapply(layouts, `attr<-`, LEFT, NULL)
  results <- results_of(numbers, layouts, readBin(pieces[[2L]], "integer", n))
  remarks <- take_news()

  prepared <- if (integers[[2L]]) slots[integers[[2L]]]
  goes_on <- integers[[5L]] == 1L
  request <- list(
    bound = list(script = script), held = prepared, words = words,
    forebears = c(if (goes_on) script$last_summarise, prepared)
  )
  arguments <- list(
    Summarise = script$simulation$functions$summarise,
    condition = condition_in(script, integers[[3L]]),
    fixed_objects = if (length(prepared)) prepared[[1L]]$value else script$simulation$fixed_objects
  )
  call <- quote(Summarise(condition = condition, results = results, fixed_objects = fixed_objects))
  summarise <- function(chosen) {
    run_users(call, c(arguments, list(results = results(chosen))), GLOBAL)
  }

  prepare <- function() {
    prepare_call(request)
    take_over(left)
  }

  # The real call comes last, so that it is the one to leave any files.
  prepare()
  resampled <- if (!goes_on) resample(summarise, n)
  prepare()
  take_news()
  left_variables <- as.character(gathered(left, "variables"))
  used <- watch_variables(c(names(GLOBAL), left_variables))
  in_call <<- TRUE
  summary <- explaining_absence(left_variables, summarise(seq_len(n)))
  in_call <<- FALSE
  values <- summary_values(summary)
  news <- c(take_news(), remarks, list(used = names(used), left = left_variables))
  changes <- changes_in(script)
  script$last_summarise <- list(list(changes = changes))
  news$changed <- names_changed(changes, prepared)
  by_value <- vapply(resampled, function(each) unname(each[names(values)]), numeric(length(values)))
  by_value <- matrix(by_value, length(values))
  spread <- vapply(seq_along(values), function(k) stats::sd(by_value[k, ], na.rm = TRUE), 0)
  news <- c(news, list(names = as.character(names(values)), others = other_names(summary)))
  reply(news, numbers = c(values, spread * sqrt(n / (n - 1))))
}

summary_values <- function(summary) {
  names <- names(summary)
  is_named <- length(names) && all(nzchar(names)) && !anyNA(names) && !anyDuplicated(names)
  if (is_named && is.vector(summary, "double")) return(summary)
  values <- as.double(numbers <- named_numbers(summary))
  structure(values, names = distinct_names(numbers))
}

# The elements that are no numbers, and so cannot be measures.
other_names <- function(summary) {
  if (!is.list(summary)) return(if (is_numbers(summary)) character() else distinct_names(summary))
  distinct_names(summary)[!lengths(lapply(summary, named_numbers))]
}

# The values of each resample in which Summarise does not fail.
resample <- function(summarise, n) {
  sink(nullfile())
  on.exit(sink())
  resampled <- list()
  state <- GLOBAL$.Random.seed
  n_left <- if (n > 1L) N_RESAMPLES else 0L
  is_hopeless <- function() !length(resampled) && N_RESAMPLES - n_left >= FEWEST_RESAMPLES
  go_on <- function() {
    while (n_left && !is_hopeless()) {
      n_left <<- n_left - 1L
      GLOBAL$.Random.seed <- state  # Summarise may set a seed.
      chosen <- as.integer(ceiling(stats::runif(n) * n))
      state <<- GLOBAL$.Random.seed
      resampled[[length(resampled) + 1L]] <<- summary_values(summarise(chosen))
    }
    TRUE
  }
  # The handlers cost as much as a quick Summarise, so they are set up only after an error.
  while (!tryCatch(suppressMessages(suppressWarnings(go_on())), error = function(error) FALSE)) NULL
  resampled
}
