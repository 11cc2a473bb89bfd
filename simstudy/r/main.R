# The program of the R process that process.py starts: answer each request until the pipe closes.
#
# A request is some integers and some pieces of bytes. So is a reply, but with doubles; its first
# piece, if it has any, is JSON. None of our code lives in the global environment, which is the
# user's, or looks for a function there.

invisible(local(envir = new.env(parent = baseenv()), {
  # Reading and loading a script run our code just once, which does not repay compiling it.
  JIT_LEVEL <- compiler::enableJIT(0L)
  here <- environment()
  parts <- c(
    "watching", "reach", "reading", "path", "surroundings", "state", "values", "calls",
    "simdesign", "leftovers", "summarising"
  )
  for (part in parts) {
    path <- file.path(Sys.getenv("SIMSTUDY_R_CODE"), paste0(part, ".R"))
    eval(parse(path, keep.source = FALSE), here)
  }
  requests <- file(Sys.getenv("SIMSTUDY_R_REQUESTS"), "rb", raw = TRUE)
  replies <- file(Sys.getenv("SIMSTUDY_R_REPLIES"), "wb", raw = TRUE)

  as_text <- function(bytes) {
    text <- rawToChar(bytes)
    Encoding(text) <- "UTF-8"
    text
  }

  # Lists become objects or arrays, and every vector an array.
  as_json <- function(value) {
    if (is.null(value)) return("null")
    items <- if (is.list(value)) vapply(value, as_json, "") else if (is.character(value)) {
      quoted(value)
    } else {
      tolower(as.character(value))
    }
    if (!is.list(value) || is.null(names(value))) {
      return(paste0("[", paste(items, collapse = ","), "]"))
    }
    paste0("{", paste0(quoted(names(value)), ":", items, collapse = ",", recycle0 = TRUE), "}")
  }

  quoted <- function(texts) {
    texts <- iconv(enc2utf8(texts), "UTF-8", "UTF-8", sub = "byte")
    paste0('"', gsub('(["\\\\])', "\\\\\\1", texts), '"', recycle0 = TRUE)
  }

  reply <- function(news = NULL, pieces = NULL, numbers = NULL) {
    if (length(news) || length(pieces)) pieces <- c(list(charToRaw(as_json(news))), pieces)
    sizes <- if (length(pieces)) lengths(pieces)
    writeBin(as.double(c(length(numbers), length(pieces), sizes, numbers)), replies)
    for (piece in pieces) writeBin(piece, replies)
    flush.connection(replies)
  }

  # A request begins with three numbers: whether its first piece names a function on_<name>, as
  # all but a call do, and how many integers and pieces follow.
  answer_one <- function() {
    counts <- readBin(requests, "integer", 3L)
    if (length(counts) < 3L) quit("no", runLast = FALSE)
    integers <- readBin(requests, "integer", counts[[2L]])
    pieces <- if (counts[[3L]]) {
      lapply(readBin(requests, "integer", counts[[3L]]), function(n) readBin(requests, "raw", n))
    }
    if (counts[[1L]]) {
      here[[paste0("on_", as_text(pieces[[1L]]))]](integers, pieces[-1L])
    } else {
      on_call(integers, pieces)
    }
  }

  serve <- function() repeat answer_one()

  options(warn = 1, keep.source = TRUE, device = function(...) grDevices::pdf(NULL))
  if (!l10n_info()[["UTF-8"]]) suppressWarnings(Sys.setlocale("LC_CTYPE", "C.UTF-8"))
  install_hooks()
  watch_surroundings()
  # Handlers cost more than a quick call does, so they are set up again only after an error.
  function() {
    repeat {
      tryCatch(
        withCallingHandlers(serve(), warning = note_warning, error = note_traceback),
        error = function(error) reply(failure(error)),
        interrupt = function(signal) quit("no", status = 130L, runLast = FALSE)
      )
    }
  }
}))
# Outside of `local`, as R prints each call under way when it crashes, and that one is this file.
.Last.value()
