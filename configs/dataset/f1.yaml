# Formula 1: will a driver fail to finish a race within 30 days? Nine linked tables.
defaults:
  - tables
  - _self_

_target_: gnnrun.datasets.f1
nodes:
  - {path: circuits.csv, type: circuit, columns: {id: circuitId}}
  - {path: constructors.csv, type: constructor, columns: {id: constructorId}}
  - {path: drivers.csv, type: driver, columns: {id: driverId}}
  - {path: races.csv, type: race, columns: {id: raceId}, keys: {circuitId: circuit}}
  - path: results.csv
    type: result
    columns: {id: resultId}
    keys: {raceId: race, driverId: driver, constructorId: constructor}
  - path: qualifying.csv
    type: qualifying
    columns: {id: qualifyId}
    keys: {raceId: race, driverId: driver, constructorId: constructor}
  - path: driver_standings.csv
    type: driver_standing
    columns: {id: driverStandingsId}
    keys: {raceId: race, driverId: driver}
  - path: constructor_results.csv
    type: constructor_result
    columns: {id: constructorResultsId}
    keys: {raceId: race, constructorId: constructor}
  - path: constructor_standings.csv
    type: constructor_standing
    columns: {id: constructorStandingsId}
    keys: {raceId: race, constructorId: constructor}
columns:
  time: date
label: dnf
label_delay: 30d
split_times: ["2005-01-01", "2010-01-01"]
categorical: [statusId]
# A driver's number and code were given later than most examples.
# The others are names, times or copies.
exclude: [number, code, url, driverRef, constructorRef, circuitRef, forename, surname, name,
  location, positionText, year, time, fastestLapTime, q1, q2, q3]
