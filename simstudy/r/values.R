# Make a value plain enough for values.py: vectors, arrays, factors, lists and data frames.

serialised <- function(value) bytes_of(plain(value))

plain <- function(value, whole = value) {
  if (is.null(value)) return(NULL)
  if (inherits(value, "Matrix")) value <- Matrix::as.matrix(value)
  if (is.data.frame(value)) return(plain_frame(value, whole))
  if (is.factor(value)) {
    kind <- if (is.ordered(value)) "ordered" else "factor"
    return(structure(as.integer(value), levels = joined(levels(value)), kind = kind))
  }
  if (inherits(value, c("Date", "POSIXt"))) {
    zone <- if (!inherits(value, "Date")) c(setdiff(attr(value, "tzone")[1L], ""), "UTC")[[1L]]
    return(structure(as.double(as.POSIXct(value)), kind = "time", zone = zone))
  }
  if (inherits(value, "integer64")) value <- as.double(value)
  if (is.list(value) && is.null(dim(value))) {
    return(with_names(lapply(unname(as.list(unclass(value))), plain, whole), names(value)))
  }
  if (!is.atomic(value) || is.raw(value)) {
    stop(
      "An R value of class ", class(whole)[[1L]], " has no counterpart in Python. Only R ",
      "functions can read it: let one of them return the numbers that are needed.",
      call. = FALSE
    )
  }
  shape <- if (inherits(value, "AsIs") && is.null(dim(value))) length(value) else dim(value)
  labels <- if (is.null(dim(value))) list(names(value)) else dimnames(value)
  attributes(value) <- NULL
  if (is.character(value)) value <- joined(value)
  if (!length(unlist(labels))) return(structure(value, shape = shape))
  structure(value, shape = shape, labels = plain(labels))
}

# Texts as one, with the bytes in each or -1 for NA. Python is slow to read them one by one.
joined <- function(texts) {
  texts <- enc2utf8(as.character(texts))
  Encoding(texts) <- "bytes"
  sizes <- nchar(texts, "bytes")
  sizes[is.na(texts)] <- -1L
  structure(paste(texts[!is.na(texts)], collapse = ""), sizes = sizes)
}

with_names <- function(value, names) {
  if (!is.null(names)) names(value) <- enc2utf8(names)
  value
}

plain_frame <- function(frame, whole) {
  columns <- lapply(unname(as.list(frame)), function(column) {
    if (NCOL(column) != 1L || is.data.frame(column)) {
      stop("A data frame for Python cannot have a matrix as one of its columns.", call. = FALSE)
    }
    plain(unname(if (is.matrix(column)) column[, 1L] else column), whole)
  })
  rows <- attr(frame, "row.names")
  structure(with_names(columns, names(frame)),
    kind = "frame", size = nrow(frame), rows = if (is.character(rows)) joined(rows)
  )
}
