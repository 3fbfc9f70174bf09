# Metres between points, on a map that is flat around the city.
metres <- function(lat1, lon1, lat2, lon2) {
  111195 * sqrt((lat1 - lat2)^2 + ((lon1 - lon2) * cos(-19.92 * pi / 180))^2)
}
