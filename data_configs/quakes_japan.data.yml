description: 37,581 earthquakes around Japan, 1990 to 2019
source: quakes_japan
kind: events

time_column: time
time_unit: days
