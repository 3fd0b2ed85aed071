description: 92,263 earthquakes in California with their magnitudes, 1971 to 2020
source: quakes_comcat
kind: events

time_column: time
time_unit: days
magnitude_column: magnitude
min_magnitude: 2.5

# EarthquakeNPP's test period. Five pairs of events are under a microsecond apart; a jitter of 1 ms keeps them.
test_start: 2007-01-01
resolution: 1.0e-8
ties: spread

published:
  - source: The ETAS experiment ComCat_25 of ss15859/EarthquakeNPP at commit 26d1804
    protocol: Minus the log-likelihood of the time alone, under a space-time model that is fitted on 1981 to 2006.
    task: {test_start: 2007-01-01, resolution: 1.0e-8, ties: spread}
    scores:
      mnll: {ETAS: -1.4343}
