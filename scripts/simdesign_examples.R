# For simdesign_examples.py. Nothing of SimDesign's is kept: its examples are read where installed.
#
#   Rscript simdesign_examples.R list FOLDER            writes a script for each of their calls
#   Rscript simdesign_examples.R run SCRIPT N OUT.csv   has SimDesign itself run one, on one core

RUNS <- c("runSimulation", "runArraySimulation")
# No line that opens a port, sends a message or waits for a person is ever run.
BARRED <- paste0(
  "future|[Cc]luster|\\bcl\\b|MPI|[Nn]otif|Pushbullet|beep|",
  "browser|SimShiny|system|install|knitr"
)

help_pages <- function() {
  lapply(tools::Rd_db("SimDesign"), function(page) {
    tools::Rd2ex(page, file <- tempfile(), commentDontrun = FALSE, commentDonttest = FALSE)
    if (file.exists(file)) list(readLines(file))
  })
}

vignettes <- function() {
  files <- dir(system.file("doc", package = "SimDesign"), "Rmd$", full.names = TRUE)
  structure(names = basename(files), lapply(files, function(file) {
    lines <- readLines(file)
    starts <- grep("^```\\{r", lines)
    ends <- grep("^```\\s*$", lines)
    lapply(starts, function(start) lines[seq(start + 1, min(ends[ends > start]) - 1)])
  }))
}

# Each call, after the definitions before it. What rests on an earlier call's result is left out.
write_scripts <- function(name, chunks, folder) {
  parsed <- lapply(chunks, function(lines) try(parse(text = lines, keep.source = TRUE), TRUE))
  before <- "library(SimDesign)"
  unknown <- c("SimSolve", "SimCollect", "readRDS", "SimExtract", "SimResults")
  count <- 0
  for (code in Filter(is.expression, parsed)) for (k in seq_along(code)) {
    line <- code[[k]]
    text <- as.character(attr(code, "srcref")[[k]])
    head <- if (is.call(line)) deparse(line[[1]])[[1]] else ""
    is_assignment <- head %in% c("<-", "=")
    is_function <- is_assignment && identical(all.names(line[[3]])[1], "function")
    is_barred <- any(grepl(BARRED, deparse(line, control = NULL)))
    is_known <- is_function || !any(all.names(if (is_assignment) line[[3]] else line) %in% unknown)
    is_run <- any(all.names(line) %in% RUNS) && !is_function &&
      !(head == "if" && isFALSE(line[[2]]))
    if (is_run) {
      stem <- sprintf("%s-%02d", sub("[.]R.*", "", name), count <- count + 1)
      ending <- if (is_barred) ".barred" else if (is_known) ".R" else ".dependent"
      writeLines(c(before, text), file.path(folder, paste0(stem, ending)))
    }
    is_kept <- is_known && !is_barred && !is_run
    if (is_kept && (is_assignment || head %in% c("library", "set.seed"))) {
      before <- c(before, "try(silent = TRUE, {", text, "})")  # It may need a missing package.
    }
    if (is_assignment && is.symbol(line[[2]])) {
      unknown <- if (is_kept) setdiff(unknown, paste(line[[2]])) else c(unknown, paste(line[[2]]))
    }
  }
}

run_one <- function(script, replications, out) {
  suppressMessages(library(SimDesign))
  stand_in <- function(...) {
    call <- sys.call()
    of_arrays <- c("iseed", "arrayID", "array2row", "dirname")
    for (name in intersect(of_arrays, names(call))) call[[name]] <- NULL
    call <- match.call(SimDesign::runSimulation, call)
    kept <- c("design", "generate", "analyse", "summarise", "prepare", "fixed_objects", "packages")
    given <- lapply(as.list(call)[intersect(kept, names(call))], eval, parent.frame())
    given$control <- eval(call$control, parent.frame())
    given$control[c("max_time", "max_RAM", "stop_on_fatal", "save_seeds")] <- NULL
    if (!is.function(given$summarise)) given$summarise <- NA
    if (!is.null(given$design)) given$design <- `attr<-`(unique(given$design), "Design.ID", NULL)
    found <- do.call(SimDesign::runSimulation, c(given, replications = replications, save = FALSE))
    utils::write.csv(Filter(is.numeric, as.data.frame(found)), out, row.names = FALSE)
    quit("no")
  }
  for (name in RUNS) assign(name, stand_in, globalenv())
  source(script)
}

local({
  arguments <- commandArgs(trailingOnly = TRUE)
  if (arguments[[1]] == "run") {
    return(run_one(arguments[[2]], as.integer(arguments[[3]]), arguments[[4]]))
  }
  sources <- c(help_pages(), vignettes())
  for (name in names(sources)) write_scripts(name, sources[[name]], arguments[[2]])
})
