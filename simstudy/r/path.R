# Read, copy and change R's search path.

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

attachments <- utils::hashtab()  # What each call of `library` has done.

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
    attachments[[key]] <- list(
      added = added_to(before$path), options = changed(options(), before$options)
    )
  })
  attaching
}
