# A script: drops positions that are too fast, outside the city, or too far from those before and after.
here <- dirname(sub("--file=", "", gsub("~+~", " ", grep("^--file=", commandArgs(), value = TRUE), fixed = TRUE)))
source(file.path(here, "distance.R"))

day <- read.csv("input.csv")
reported <- read.csv(commandArgs(trailingOnly = TRUE)[1], colClasses = c(bus = "character"))
kept <- subset(reported, speed <= 120 & metres(lat, lon, -19.92, -43.94) <= 20000)

# The rows are in order of bus and minute. No bus covers 2 km in a minute.
this <- kept[-1, ]
last <- kept[-nrow(kept), ]
leap <- this$bus == last$bus & metres(this$lat, this$lon, last$lat, last$lon) > 2000 * (this$minute - last$minute)
kept <- kept[!(c(FALSE, leap) & c(leap, FALSE)), ]

write.csv(kept, "clean.csv", row.names = FALSE)
day$positions <- "clean.csv"
day$outliers <- nrow(reported) - nrow(kept)
write.csv(day, "output.csv", row.names = FALSE)
