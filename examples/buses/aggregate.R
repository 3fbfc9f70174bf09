# A function: the count and mean speed of the positions within each station's radius, in each slot of time.
source("distance.R")

aggregate_cells <- function(pair) {
  positions <- read.csv(pair$positions)
  stations <- read.csv(pair$stations)
  positions$station <- NA
  nearest <- rep(pair$radius, nrow(positions))
  for (at in seq_len(nrow(stations))) {
    distance <- metres(positions$lat, positions$lon, stations$lat[at], stations$lon[at])
    positions$station[distance < nearest] <- stations$station[at]
    nearest <- pmin(nearest, distance)
  }
  positions$slot <- positions$minute %/% pair$minutes * pair$minutes
  positions$count <- 1
  cells <- aggregate(cbind(count, speed) ~ slot + station, positions, sum)
  cells$speed <- cells$speed / cells$count
  write.csv(cells, "cells.csv", row.names = FALSE)
  c(pair[c("day", "radius", "minutes", "duplicates", "outliers")], matched = sum(cells$count), cells = "cells.csv")
}
